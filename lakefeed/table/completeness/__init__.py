"""Whether raw holds all that a merge would claim."""
