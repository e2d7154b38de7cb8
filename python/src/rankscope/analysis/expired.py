"""What an answer says of the rows that `--keep` has deleted."""

from __future__ import annotations

from rankscope.analysis.words import format_time, plural
from rankscope.engine import Coverage as Coverage


def tell(coverage: Coverage | None) -> dict[str, str]:
    """A sentence for each finding."""
    told: dict[str, str] = {}
    if coverage is None:
        return told
    if coverage.summarised_rows:
        when = ""
        if coverage.from_ns is not None and coverage.to_ns is not None:
            when = f" from {format_time(coverage.from_ns)} to {format_time(coverage.to_ns)}"
        told["summarised"] = (
            f"Summarised: {plural(coverage.summarised_rows, 'row')}{when} expired under --keep,"
            " and their digests stand in for them."
        )
    if coverage.left_out_rows:
        rows = "up to " * coverage.at_most + plural(coverage.left_out_rows, "row")
        cause = "with no digest"
        if coverage.other_options:
            cause = "with digests only for the default options"
        elif coverage.at_most:
            cause = "with no digest that lies wholly within this time"
        told["left_out"] = f"Left out: {rows} that expired under --keep {cause}."
    return told
