# Six jobs want more memory than there is. Slow links keep the processors out of the result.
name: Six jobs under each policy
topology: star:22
link: {rate: 4Mbit/s}
slots: 96
jobs:
  - name: thinker  # mostly computes
    hosts: [h1, h2, h3]
    min_slots: 48
    load: {size: 128KiB, steps: 9, compute: 2.8s}
  - name: ponderer
    hosts: [h4, h5, h6]
    start: 1s
    min_slots: 48
    load: {size: 128KiB, steps: 10, compute: 2.4s}
  - name: talker  # mostly communicates
    hosts: [h7, h8, h9, h10]
    start: 2s
    min_slots: 32
    load: {size: 384KiB, steps: 9, compute: 1.2s}
  - name: chatter
    hosts: [h11, h12, h13, h14]
    start: 3s
    min_slots: 32
    load: {size: 384KiB, steps: 9, compute: 1.3s}
  - name: urgent
    hosts: [h15, h16, h17, h18]
    start: 4s
    deadline: 25s
    min_slots: 48
    load: {size: 320KiB, steps: 8, compute: 1.6s}
  - name: late
    hosts: [h19, h20, h21, h22]
    start: 5s
    min_slots: 32
    load: {size: 384KiB, steps: 8, compute: 1.4s}
sweep:
  policy: ["static,shares=3", fcfs, fair, jct, deadline]
