"""Tables as data: rows of numbers and categories, encoded for an MLP."""
