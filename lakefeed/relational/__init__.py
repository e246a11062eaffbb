"""Scans, exports and comparisons of tables whose events hold whole rows. It reads any database through `connectors`."""
