"""Linear relational embeddings, and pretraining frequency (arXiv:2504.12459)."""
