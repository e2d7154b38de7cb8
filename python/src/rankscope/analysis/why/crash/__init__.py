"""Who ended a job that failed. docs/hangs-and-crashes.md has the method."""
