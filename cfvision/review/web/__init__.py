"""The pages of reviewers and of the organiser, and the links that open them."""
