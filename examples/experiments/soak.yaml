# Half an hour of churn, twice. In the second run the controller and the switches live throughout,
# so a leak in them would show. The command fails on a wrong sum, a hang or a leak.
name: Soak
topology: leaf-spine:2x3
link: {loss: 0.5%}
slots: 64  # These are too few for all the jobs, so some borrow.
policy: fcfs
time_limit: 45m
jobs:
  - name: steady
    workers: 5
    hosts: [h1, h2, h4, h5]  # It is on every switch, so any job can borrow its slots.
    load:
      size: 64KiB
      steps: 3400
      compute: 500ms
      collectives: &every [reduce_scatter, all_gather, reduce, broadcast, all_reduce]
churn:
  for: 30m
  job_every: 8s
  kill_every: 7s
  most_workers: 6
  most_ranks_per_host: 2
  load: {size: 128KiB, steps: 50, compute: 400ms, collectives: *every}
sweep:
  churn.kill: [[switch, controller, rank], [rank]]
