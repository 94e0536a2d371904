"""Networks to run on: loopback, or a topology of network namespaces, with or without Mininet."""
