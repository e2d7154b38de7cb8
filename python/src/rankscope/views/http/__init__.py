"""The read-only HTTP server."""
