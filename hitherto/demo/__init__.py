"""The whole job on simulated payments: train, stream, and show what was caught."""
