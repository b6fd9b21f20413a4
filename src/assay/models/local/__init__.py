"""Hugging Face models on this machine. Only this package imports PyTorch."""
