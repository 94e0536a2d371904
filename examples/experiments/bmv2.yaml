name: BMv2 and the embedded switch, each as fast as it can go
topology: star:4
slots: 256
jobs:
  - name: job
    path: switch
    load: {size: 8MiB, steps: 12}
sweep:
  switch: [bmv2, embedded]
