"""From features to an outcome: the score, the decision and its reasons, or else a reject."""
