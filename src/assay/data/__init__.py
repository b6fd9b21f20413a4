"""The one table reader, and suites built on it."""
