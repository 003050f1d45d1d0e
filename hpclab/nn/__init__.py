"""Modules with the parameters of their namesakes in `torch.nn`, on the library's kernels."""
