"""Turns a graph and a topology into a pipeline plan.

`planning` is the entry point. `planner` tries each job shape: `drafting` has `partition` cut the
graph, `mapping` gives the stages devices, and `simulation` times a step in the order that
`schedules` gives. `plan_builder` writes the fastest candidate down as a `plan.Plan`.
"""
