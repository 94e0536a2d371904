name: The controller fails, and then the switch
topology: star:4
link: {rate: 30Mbit/s}  # slow enough for BMv2: try --switch bmv2
slots: 256
jobs:
  - name: first
    load: {size: 512KiB, steps: 90}
faults:
  - {at: 3s, kill: controller, for: 1s}
  - {at: 8s, kill: s1, for: 1s}
