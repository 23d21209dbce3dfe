"""Why a model is unfair: the search for an attribute G behind a gap between CD and DEO (Jung et al., 2024)."""
