"""From a file, a data frame or arrays to checked codes: `columns`, then `samples`, then `predictions`."""
