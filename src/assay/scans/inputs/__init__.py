"""Finding triggered inputs through a probe: BEAT."""
