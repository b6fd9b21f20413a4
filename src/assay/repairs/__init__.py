"""Mend a failed audit, and check the result."""
