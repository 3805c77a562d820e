"""Making an int8 model of a float one, on the dialect, whatever its source was."""
