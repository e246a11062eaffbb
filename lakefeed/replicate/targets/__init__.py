"""The stores that `replicate` writes."""
