"""From a score to approve, review or decline, and why."""
