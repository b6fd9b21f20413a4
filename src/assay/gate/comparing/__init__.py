"""Verdicts from results that exist already."""
