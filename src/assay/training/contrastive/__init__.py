"""Contrastive training with differential privacy."""
