"""Where a job that has stopped is stuck."""
