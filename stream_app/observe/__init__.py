"""Counters, health and alarms, with no HTTP."""
