# Two racks of unlike hosts, joined by a slow link through a switch that only forwards.
version: 1
defaults: {rate: 100Gbit/s, delay: 2us}
hosts:
  big1..big2:
    devices:
      gpu0..gpu3: {memory: 80GiB}
    bus: 24GB/s
  small1..small3:
    devices:
      gpu0: {memory: 24GiB, speed: 0.4}
switches:
  rack1: {slots: 2048}
  rack2: {slots: 512}
  core: {aggregates: false}
links:
  - [big1..big2, rack1]
  - [small1..small3, rack2]
  - [rack1:48, core:1]
  - {ends: [rack2:48, core:2], rate: 25Gbit/s}
