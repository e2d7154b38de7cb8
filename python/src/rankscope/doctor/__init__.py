"""What works on this host, and what to do about what does not. It changes nothing."""
