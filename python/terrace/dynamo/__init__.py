"""The parts of `terrace.torch_backend`, which runs the graphs that `torch.compile` captures."""
