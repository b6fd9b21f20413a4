"""Linear probes on attention heads, and steering by them."""
