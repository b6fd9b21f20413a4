"""Thesaurus error detection: TED (arXiv:2503.04113)."""
