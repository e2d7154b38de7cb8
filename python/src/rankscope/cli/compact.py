"""`rankscope compact`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from rankscope.views.progress import progress_bar
from rankscope.views.terminal import format_bytes, plural, safe


def compact(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN", help="A run folder, or several.")],
) -> None:
    """Turn a run's CSV files into Parquet, in place. Every answer stays the same.

    It is safe to interrupt, and beside readers. Of a live run, the files that still grow stay CSV.

    \b
    Example:
      rankscope compact my-run
    """
    from rankscope.store.compaction import folder
    from rankscope.store.folder_sets import run_folders

    for path, files in [(path, folder.to_compact(path)) for path in run_folders(runs)]:
        with progress_bar("Compacting", sum(entry.rows for entry in files)) as advance:
            done = folder.compact(path, files, advance)
        sizes = f"from {format_bytes(done.csv_bytes)} to {format_bytes(done.parquet_bytes)}"
        told = f"{plural(done.files, 'file')} compacted, {sizes}"
        print(safe(f"{path}: {told if done.files else 'nothing to compact'}"))
