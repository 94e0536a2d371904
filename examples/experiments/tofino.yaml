# The Tofino program, on the embedded switch. It says nothing of the chip's speed.
name: Two jobs on the Tofino program
topology: star:8
link: {rate: 20Mbit/s}  # On two cores, faster links would make the emulation the limit.
target: tofino
slots: 256
jobs:
  - {name: first, hosts: [h1, h2, h3, h4], load: {size: 512KiB, steps: 20}}
  - {name: second, hosts: [h5, h6, h7, h8], start: 1s, load: {size: 512KiB, steps: 20}}
sweep:
  jobs.*.path: [auto, ring]
