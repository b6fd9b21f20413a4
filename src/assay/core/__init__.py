"""Errors, reports and the registry: what every other package shares."""
