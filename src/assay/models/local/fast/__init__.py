"""The fast path: every shared prefix is computed once, and decoding keeps its batch full."""
