"""Linear relational embeddings, and pretraining frequency."""
