"""Counterfactual pairs from a diffusion editor: recipes, the resumable job, previews and screening."""

DEFAULT_ENCODER = "facebook/dinov2-small"
DEFAULT_LIMIT = 1000
"""The pairs that fitted judges score, unless told otherwise."""
