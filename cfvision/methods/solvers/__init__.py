"""Solvers, which turn an objective and constraints into an update."""
