"""What runs for good, and on which schedule."""
