"""Correctness and efficiency of code, after Qiu et al., "How Efficient is LLM-Generated Code?"."""
