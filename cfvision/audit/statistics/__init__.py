"""The metrics of encoded predictions, and their intervals."""
