"""Receives telemetry and commits it to a run folder, each row exactly once."""
