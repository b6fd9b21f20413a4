"""Checks, and the scorers that turn a suite into one."""

from assay.checks.reply import ReplyScorer

__all__ = ["ReplyScorer"]
