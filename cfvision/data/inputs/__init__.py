"""A manifest's inputs: how images are opened, cached, changed and known by their content."""
