"""The PyTorch importer: `torch.export`, then the torch dialect, then ours."""
