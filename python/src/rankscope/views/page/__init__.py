"""The web page: one HTML document that needs no network."""

from __future__ import annotations

import base64
import hashlib
import json
from datetime import datetime, timezone
from functools import cache
from importlib.resources import files
from pathlib import Path

import jinja2
from markupsafe import Markup

from rankscope._version import __version__
from rankscope.analysis.page import Page, build_page
from rankscope.analysis.page.suspects import is_fault
from rankscope.analysis.why import STALLED_AFTER_NS
from rankscope.analysis.words import format_ns, plural
from rankscope.errors import RankscopeError
from rankscope.store.run import Run
from rankscope.views.page.charts import LOSSES, chart_data, percent
from rankscope.views.report import advice, expired, extent, losses
from rankscope.views.report_sheets import report_sheets
from rankscope.views.sheet import Cells
from rankscope.views.status import accounting
from rankscope.views.terminal import safe, to_plain

_TABLE_ROWS = 12
_EVIDENCE = 6
_NOTES = 6


def render_page(
    run: Run,
    *,
    refresh_s: float | None = None,
    script_url: str | None = None,
    whole_url: str | None = None,
    stalled_after_ns: float = STALLED_AFTER_NS,
) -> str:
    """With `refresh_s` the page fetches itself again so often.

    Plotly is in the page, unless `script_url` says where its own server has `plotly_script()`.
    If the run is narrowed, the page links to `whole_url`.
    """
    page = build_page(run, stalled_after_ns=stalled_after_ns)
    return _render(page, refresh_s, script_url, whole_url)


_ONLY_KEPT = ["Charts other than the step times show only the rows that are still there."]


def write_page(path: Path, page: Page) -> None:
    """Replaces an earlier page, and no other file."""
    if path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        with path.open("rb") as existing:
            if not b"<!DOCTYPE html>".startswith(existing.read(15)):
                raise RankscopeError(f"{path} exists and is not a web page; choose another file.")
    path.write_text(_render(page, None, None), encoding="utf-8")


def _render(
    page: Page, refresh_s: float | None, script_url: str | None, whole_url: str | None = None
) -> str:
    report = page.report
    charts = chart_data(page)
    scripts = [_asset("page.js")]
    if script_url is None and (charts or refresh_s):
        scripts.insert(0, plotly_script())
    # Only our own scripts may run, and nothing may be loaded from elsewhere.
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data: blob:; script-src "
    policy += " ".join(map(_digest, scripts)) + " 'self'" * (script_url is not None)
    policy += "; connect-src 'self'" * bool(refresh_s)
    sheets = report_sheets(report)
    return _template().render(
        name=safe(page.name),
        version=__version__,
        report=report,
        page=page,
        charts=charts,
        began=_utc(report.start_ns),
        extent=extent(report),
        accounting=accounting(report.status).plain,
        missing_rows=losses(report.status) + expired(report) + _ONLY_KEPT * bool(report.coverage),
        losses=[(loss, is_fault(loss, report.why)) for loss in report.why.losses[:LOSSES]],
        notes=_notes(page)[:_NOTES],
        evidence=[e.text for e in report.why.evidence if e.text != report.why.reason][:_EVIDENCE],
        advice=None if sheets else advice(report),
        tables=sorted((sheet.cells(_TABLE_ROWS) for sheet in sheets), key=_is_wide),
        data=Markup(json.dumps(to_plain(charts), separators=(",", ":")).replace("<", "\\u003c")),
        style=Markup(_asset("page.css")),
        scripts=[Markup(script) for script in scripts],
        script_url=script_url,
        refresh_s=refresh_s,
        whole_url=whole_url,
        policy=policy,
    )


@cache
def plotly_script() -> str:
    from plotly.offline import get_plotlyjs

    # A browser would hash the script with these line ends.
    return str(get_plotlyjs()).replace("\r\n", "\n")


@cache
def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


@cache
def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(printable=safe, ns=format_ns, utc=_utc, plural=plural)
    environment.filters.update(is_wide=_is_wide, percent=percent)
    return environment.from_string(_asset("page.html"))


def _is_wide(table: Cells) -> bool:
    """Whether it needs more than half the page."""
    return table.width > 78


def _utc(time_ns: int | None) -> str:
    if time_ns is None:
        return ""
    return datetime.fromtimestamp(time_ns // 10**9, timezone.utc).strftime("%Y-%m-%d %H:%M:%S UTC")


def _notes(page: Page) -> list[str]:
    status = page.report.status
    noted = [status.notes, *(source.notes for source in status.sources)]
    return sorted({f"{subject}: {reason}" for notes in noted for subject, reason in notes.items()})
