"""What an operator does to a running app from outside."""
