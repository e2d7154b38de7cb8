"""Turns the files of other tools into rows of a run folder."""
