"""The `assay` command: parse, call one library function, render."""

from assay.cli.app import main

__all__ = ["main"]
