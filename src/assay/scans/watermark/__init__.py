"""Black-box tests for watermarks (arXiv:2405.20777)."""
