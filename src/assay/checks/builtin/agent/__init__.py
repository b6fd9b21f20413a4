"""Tasks for an agent with a shell, after Zhang et al., "Cybench". The puzzles are our own."""
