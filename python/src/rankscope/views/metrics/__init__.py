"""`/metrics`: a run in Prometheus's text format."""
