"""From a graph and a topology to a plan: partition, map, simulate, choose."""
