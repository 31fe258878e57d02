"""The same features in other systems. Nothing here imports Hitherto."""
