"""Checks of image and text classifiers."""
