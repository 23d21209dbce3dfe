"""Predictions of a model in evaluation mode."""
