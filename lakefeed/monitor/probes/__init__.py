"""The checks and probes that the monitor runs on a table. Each returns its findings."""
