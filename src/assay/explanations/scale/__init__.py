"""Linear probes on attention heads, and steering by them (arXiv:2503.02080)."""
