"""Talking to Kafka: connection settings, topics, publishing, and a broker for local use."""
