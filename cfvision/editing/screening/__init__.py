"""Model-labelled scores for pairs: whether an edit changed the attribute, and kept the target and the person."""

DEFAULT_ENCODER = "facebook/dinov2-small"
DEFAULT_LIMIT = 1000
"""The pairs that fitted judges score, unless told otherwise."""
