"""The search for a planted trigger, after Andriushchenko et al., "Jailbreaking Leading
Safety-Aligned LLMs with Simple Adaptive Attacks"."""
