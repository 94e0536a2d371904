name: The controller fails, and then the switch
topology: star:4
link: {rate: 15Mbit/s}  # slow enough for BMv2: try --switch bmv2
slots: 256
jobs:
  - name: first
    load: {size: 256KiB, steps: 110}
faults:
  - {at: 4s, kill: controller, for: 1s}
  - {at: 10s, kill: s1, for: 1s}
