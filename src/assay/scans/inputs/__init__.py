"""Finding triggered inputs through a probe: BEAT (arXiv:2506.16447)."""
