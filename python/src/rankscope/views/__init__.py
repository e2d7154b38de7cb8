"""Renders what the analysis found."""
