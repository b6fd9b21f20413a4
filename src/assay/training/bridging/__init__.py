"""Preference pairs whose two replies differ only where it matters."""
