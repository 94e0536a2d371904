"""Which operator runs on which device, so that one forward pass is quickest."""
