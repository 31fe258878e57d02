"""Compare what an app published with what its model showed in training."""
