"""Watching a stream of paired scores for a shift in their distribution."""
