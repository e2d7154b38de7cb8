"""DuckDB, as a run uses it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pyarrow as pa

from rankscope.errors import RankscopeError
from rankscope.store.workspace import Workspace

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

_BATCH_ROWS = 65536


def connect(settings: Mapping[str, str], workspace: Workspace) -> DuckDBPyConnection:
    """A new database, which is closed with the workspace."""
    import duckdb

    database = duckdb.connect(
        config={
            **settings,
            "temp_directory": str(workspace.new_path("spill")),
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
        }
    )
    workspace.callback(database.close)
    database.execute("SET enable_progress_bar = false")
    return database


def batches(result: DuckDBPyRelation) -> pa.RecordBatchReader:
    """DuckDB 1.5 renamed this method."""
    name = "to_arrow_reader" if hasattr(result, "to_arrow_reader") else "fetch_arrow_reader"
    return getattr(result, name)(_BATCH_ROWS)


@contextmanager
def translated_errors() -> Iterator[None]:
    """Mistakes in a query stay DuckDB's errors; those that the run or machine causes are ours."""
    import duckdb

    try:
        yield
    except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
        cause = str(error).partition("\n")[0]
        raise RankscopeError(
            f"The query could not finish ({cause}); narrow the time with --last, "
            "or set TMPDIR to a folder with more room."
        ) from error
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # All that DuckDB leaves of Ctrl-C.
            raise KeyboardInterrupt from None
        raise
    except duckdb.OutOfRangeException as error:
        cause = str(error).partition("\n")[0]
        raise RankscopeError(
            f"A value in the run is too large to compute with ({cause})."
        ) from error
