"""The spec, the engine and the model, and around them the Faust worker."""
