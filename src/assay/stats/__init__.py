"""Tests and intervals on numbers. Nothing here knows about models or files."""

from assay.stats.paired import PairedTest
from assay.stats.shift import ShiftTest
from assay.stats.single_look import mean_interval

__all__ = ["PairedTest", "ShiftTest", "mean_interval"]
