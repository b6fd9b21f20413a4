"""Local models that answer from Ray workers."""
