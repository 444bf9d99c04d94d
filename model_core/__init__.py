"""Records, the road network, traffic state, the models and their training."""
