"""A report as terminal text, JSON, HTML, Markdown or JUnit."""

from assay.render.output import render

__all__ = ["render"]
