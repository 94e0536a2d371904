"""The `netfold` command: argument parsing and printing, one module a command."""
