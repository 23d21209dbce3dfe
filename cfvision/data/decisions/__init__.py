"""The decision-maker to whom a model may defer."""
