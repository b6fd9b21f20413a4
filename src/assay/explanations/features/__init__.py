"""TopK sparse autoencoders (arXiv:2406.04093)."""
