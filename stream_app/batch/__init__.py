"""Columns, packed bytes and keys, and how the loops over them are compiled."""
