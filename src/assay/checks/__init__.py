"""Checks, and the scorers that turn a suite into one."""

from assay.checks.reply import ReplyScorer
from assay.checks.spec import SCORERS

__all__ = ["SCORERS", "ReplyScorer"]
