# Each job communicates for a fifth of its step, and the switch has the slots for one of them.
name: Three jobs share one region
topology: star:12
link: {rate: 80Mbit/s, delay: 6ms}
slots: 184
jobs:
  - {name: first, hosts: [h1, h2, h3, h4], load: {size: 4MiB, steps: 8, compute: 2.6s}}
  - {name: second, hosts: [h5, h6, h7, h8], load: {size: 4MiB, steps: 8, compute: 2.8s}}
  - {name: third, hosts: [h9, h10, h11, h12], load: {size: 4MiB, steps: 8, compute: 3s}}
sweep:
  policy: [fair, "fair,lend=false"]
