"""From a user's files to labels, splits and people."""
