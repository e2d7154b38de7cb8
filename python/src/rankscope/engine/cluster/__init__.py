"""`--cluster`: a run whose folders are read, and whose parts are digested, by Dask's workers."""

from __future__ import annotations

import os
from collections.abc import Sequence

from rankscope.errors import RankscopeError
from rankscope.store.run import Run, open_run


def open_run_on(
    cluster: str | None,
    paths: Sequence[str | os.PathLike[str]],
    threads: int | None = None,
) -> Run:
    """`open_run`, or with a scheduler's address, the same for the folders that its workers have."""
    if cluster is None:
        return open_run(*paths, threads=threads)
    try:
        from rankscope.engine.cluster.opening import open_on_workers
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] not in ("dask", "distributed"):
            raise
        raise RankscopeError("--cluster needs Dask: pip install 'rankscope[cluster]'") from None
    return open_on_workers(cluster, [os.fspath(path) for path in paths], threads)
