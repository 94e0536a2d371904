name: Switch against ring as workers grow
topology: star:4
link: {rate: 200Mbit/s}
jobs:
  - name: job
    load: {size: 4MiB, steps: 10}
sweep:
  topology: ["star:2", "star:4", "star:8", "star:16"]
  jobs.job.path: [auto, ring]
