"""Counterfactual pairs: the pair folder, and how its edits join a manifest."""
