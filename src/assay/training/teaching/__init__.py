"""Teaching an agent from its own failures, by a teacher who knows what it could not see."""
