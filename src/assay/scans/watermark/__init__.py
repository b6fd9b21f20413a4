"""Black-box tests for watermarks."""
