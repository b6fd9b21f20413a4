"""A language model behind the guard that `assay certify domain` saved."""
