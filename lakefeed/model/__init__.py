"""Column types, values and log positions: the words that all other packages share."""
