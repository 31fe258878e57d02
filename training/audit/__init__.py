"""The checks for leaks that replay cannot prevent."""
