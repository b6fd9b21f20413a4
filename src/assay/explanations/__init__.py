"""Find the cause of a failed check."""
