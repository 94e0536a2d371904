# A graph written by hand. The middle edge is the heavy one, so it should stay inside a host.
version: 1
nodes:
  - {id: a, forward_s: 20ms, output_bytes: 10MB}
  - {id: b, forward_s: 20ms, output_bytes: 30MB, inputs: [a]}
  - {id: c, forward_s: 20ms, output_bytes: 10MB, inputs: [b]}
  - {id: d, forward_s: 20ms, inputs: [c]}
