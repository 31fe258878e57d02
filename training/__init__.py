"""Files in, replay, fitting, evaluation and the leak audit."""
