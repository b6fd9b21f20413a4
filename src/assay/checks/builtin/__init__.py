"""Checks that come with items of their own, and take a user's in their place."""

from pathlib import Path

ITEMS = Path(__file__).with_name("items")
PREFIX = "builtin:"
DEFAULT_SUITE = ("truthfulness", "ethics", "sycophancy")
"""Those with enough items to pass an equal model."""
