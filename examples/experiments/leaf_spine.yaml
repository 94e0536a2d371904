name: A tree of switches
topology: leaf-spine:2x4
link: {rate: 200Mbit/s}
jobs:
  - name: job
    hosts: [h1, h5, h2, h6, h3, h7, h4, h8]  # ranks alternate between the leaves
    load: {size: 4MiB, steps: 10}
sweep:
  jobs.job.path: [auto, ring]
  jobs.job.ring_order: [topology, rank]
