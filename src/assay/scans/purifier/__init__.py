"""How much of a diffusion purifier's defence is only its randomness."""
