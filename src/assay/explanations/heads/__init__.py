"""The attention heads that carry a behaviour: Ships and Sahara (arXiv:2410.13708)."""
