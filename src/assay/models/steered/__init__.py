"""A local model with some of its heads pushed along a scale."""
