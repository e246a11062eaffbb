"""Each function runs in a process of its own, times one block, and returns what it produced for checking."""
