"""From a torch module to a graph, and from a graph's operators back to modules that run."""
