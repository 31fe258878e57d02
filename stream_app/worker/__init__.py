"""The Faust worker. `stages.py` shows the whole job; docs/guarantees.md explains why it is exactly once."""
