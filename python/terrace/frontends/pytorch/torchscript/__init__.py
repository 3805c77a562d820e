"""TorchScript, as an ordinary module that interprets it, for `torch.export` to trace.

PyTorch's own converter makes every size dynamic, loses source lines, and fails on detectors.
"""
