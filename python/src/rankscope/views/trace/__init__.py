"""A run as a trace for Perfetto, in the Trace Event Format."""
