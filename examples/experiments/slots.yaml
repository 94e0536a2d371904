name: Throughput against slots
topology: star:4
link: {rate: 1Gbit/s}
jobs:
  - name: job
    load: {size: 16MiB, steps: 30}
sweep:
  slots: [0, 8, 16, 32, 64, 256]
