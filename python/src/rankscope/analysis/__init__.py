"""Questions asked of a run, answered as plain dataclasses."""
