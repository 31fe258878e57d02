"""Talking to Kafka. Every use of the internals of aiokafka is here; it is pinned, and each has a test."""
