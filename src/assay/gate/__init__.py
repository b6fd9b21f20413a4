"""Audits and profiles: planning, running, storing and summing up."""
