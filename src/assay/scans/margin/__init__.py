"""The smallest change that alters a classifier's top K, from its scores alone: GSBA."""
