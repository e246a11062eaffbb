"""What `--listen` serves: the status page, Prometheus metrics and the health checks."""
