"""Plumbing that every package shares: files, tables, labels and the terminal."""
