"""Thesaurus error detection: TED."""
