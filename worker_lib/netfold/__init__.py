"""In-network all-reduce. docs/api.md lists the public names; all others are private."""
