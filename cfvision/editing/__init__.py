"""Counterfactual pairs from a learned or a diffusion editor: recipes, the resumable job, previews and screening."""
