name: Throughput under loss
topology: star:4
link: {rate: 200Mbit/s}
jobs:
  - name: job
    load: {size: 4MiB, steps: 10}
sweep:
  link.loss: [0%, 0.1%, 1%, 3%]
  jobs.job.path: [auto, ring]
