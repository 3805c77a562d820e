"""From tensors to buffers, each with a place and a lifetime."""
