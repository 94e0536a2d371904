"""`netfold lab`: one file describes the network, the jobs and the faults. docs/lab.md has it."""
