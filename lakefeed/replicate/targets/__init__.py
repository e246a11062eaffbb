"""The stores that `replicate` can write.

To add one, implement `base.Target` in a folder of its own, give it settings in config/targets.py, and add a line to
`registry`.
"""
