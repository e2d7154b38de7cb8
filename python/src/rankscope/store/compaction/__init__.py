"""Turns a run's CSV files into Parquet, one for one, beside readers and a writer.

`convert` writes a copy, `offers` hands it to whoever may change `run.json`, and `folder` does
both for a whole folder.
"""
