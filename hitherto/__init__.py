"""A streaming fraud scorer whose live features equal its training features."""
