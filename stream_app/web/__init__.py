"""The worker's HTTP side: checkout scoring, health, metrics and the console."""
