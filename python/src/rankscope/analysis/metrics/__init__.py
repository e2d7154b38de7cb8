"""The running totals behind `/metrics`."""
