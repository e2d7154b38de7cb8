"""`rankscope run`."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import secrets
import shutil
import signal
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated

import typer

from rankscope.cli.collecting import (
    SCRAPE_INTERVAL_NS,
    STALLED_AFTER_NS,
    Compact,
    Http,
    Insecure,
    Keep,
    OnStall,
    Scrape,
    ScrapeField,
    ScrapeInterval,
    Settings,
    StalledAfter,
    key_from_environment,
)
from rankscope.cli.options import CaptureList, parse_capture
from rankscope.cli.progress import showing_progress
from rankscope.cli.several_collectors import MOST_COLLECTORS, addresses, share_out
from rankscope.cli.spool import import_spool, spool_files
from rankscope.collect.endpoint import advertised, parse_endpoint
from rankscope.errors import RankscopeError
from rankscope.launch.capture import capture_for, variables_of
from rankscope.launch.collector_process import CollectorProcess
from rankscope.launch.job import signals_held, start_job, wait_for_job
from rankscope.launch.keeper import Keeper
from rankscope.launch.node_monitor import NodeMonitor
from rankscope.launch.open_mpi import forwarding
from rankscope.store.job_notes import ENDED_BADLY, INTERRUPTED, JobNote
from rankscope.upkeep.process import Upkeep
from rankscope.views.terminal import warn

# As a shell has them.
_EXIT_NOT_EXECUTABLE = 126
_EXIT_NOT_FOUND = 127

_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)

_SILENT_IF = {
    "mpi": "A program records MPI only if it reaches MPI_Init, in a shared MPI library that"
    " rankscope was built for.",
    "torch": "A Python records only if it imports torch, keeps PYTHONPATH, and is started without"
    " -I, -E and -S.",
    "nccl": "A program records NCCL only if it makes a communicator, with NCCL 2.27 or later.",
}


def run(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="The job, after --.")],
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", metavar="RUN", help="The run folder. Default: a new one in rankscope-runs/."
        ),
    ] = None,
    capture: CaptureList = None,
    monitor: Annotated[
        bool, typer.Option("--monitor", help="Also sample this node's GPUs and NICs.")
    ] = False,
    listen: Annotated[
        str | None,
        typer.Option(
            "--listen",
            metavar="ENDPOINT",
            help="tcp://HOST:PORT or ipc://PATH. Default: a free port on loopback, or, with"
            " --advertise, on every interface.",
        ),
    ] = None,
    advertise: Annotated[
        str | None,
        typer.Option("--advertise", metavar="HOST", help="The address that ranks are given."),
    ] = None,
    collectors: Annotated[
        int,
        typer.Option(
            "--collectors",
            metavar="N",
            min=1,
            max=MOST_COLLECTORS,
            help="Share the job among N collectors, each with a folder in RUN.",
        ),
    ] = 1,
    http: Http = None,
    keep: Keep = None,
    compact: Compact = False,
    insecure: Insecure = False,
    scrape: Scrape = None,
    scrape_interval_ns: ScrapeInterval = SCRAPE_INTERVAL_NS,
    scrape_fields: ScrapeField = None,
    stalled_after_ns: StalledAfter = STALLED_AFTER_NS,
    on_stall: OnStall = None,
) -> None:
    """Collect while COMMAND runs, print the report on stderr, and exit as COMMAND did.

    \b
    Examples:
      rankscope run --out my-run -- ./my_job
      rankscope run --capture mpi -- mpirun -n 4 ./my_job
      rankscope run --capture torch -- torchrun --nproc-per-node 2 train.py
      rankscope run --advertise head-node -- srun ./my_job
      rankscope run --collectors 4 --out my-run -- mpirun -n 256 ./my_job
    """
    address = parse_endpoint(_default_listen(advertise) if listen is None else listen)
    advertised(address, advertise)  # Refuses a bad one before anything is created.
    listens = addresses(address, collectors)
    captures = capture_for(parse_capture(capture), os.environ, _warn)
    key = key_from_environment()
    if key is None and not address.is_local and not insecure:
        key = secrets.token_hex(32)
    if shutil.which(command[0]) is None:
        exists = os.sep in command[0] and os.path.exists(command[0])
        _warn(f"{command[0]}: {'is not executable' if exists else 'command not found'}")
        raise typer.Exit(_EXIT_NOT_EXECUTABLE if exists else _EXIT_NOT_FOUND)
    with _folder(out) as folder:
        settings = Settings(
            str(folder),
            str(address),
            key,
            insecure,
            keep,
            stalled_after_ns,
            http,
            scrape or [],
            scrape_interval_ns,
            scrape_fields or [],
            on_stall,
        )
        shares = share_out(settings, listens)
        earlier = _job_sources(shares)
        upkeep = Upkeep([each.out for each in shares], keep_bytes=keep, compact=compact, warn=_warn)
        status = _collect_while_running(
            command, variables_of(captures), folder, shares, advertise, monitor, upkeep
        )
    with _never_fatal("finish the run's files"), showing_progress("Finishing"):
        upkeep.finish()
    with _never_fatal("print the report"):
        _print_report(folder, stalled_after_ns or STALLED_AFTER_NS)
        if not _job_sources(shares) - earlier:
            _warn(_why_nothing_recorded(list(captures)))
    raise typer.Exit(status)


def _default_listen(advertise: str | None) -> str:
    if advertise is None:
        return "tcp://127.0.0.1:0"
    return "tcp://[::]:0" if ":" in advertise else "tcp://0.0.0.0:0"


@contextlib.contextmanager
def _folder(out: Path | None) -> Iterator[Path]:
    if out is not None:
        yield out
        return
    stem = time.strftime("rankscope-runs/%Y-%m-%d-%H%M%S")
    os.makedirs(os.path.dirname(stem), exist_ok=True)
    for number in itertools.count(1):
        dated = Path(stem if number == 1 else f"{stem}-{number}")
        with contextlib.suppress(FileExistsError):
            dated.mkdir()
            break
    try:
        yield dated
    finally:
        with contextlib.suppress(OSError):
            dated.rmdir()  # Only if it is empty, because the collector could not start.
            dated.parent.rmdir()


def _collect_while_running(
    command: list[str],
    capturing: Mapping[str, str],
    folder: Path,
    shares: list[Settings],
    advertise: str | None,
    with_monitor: bool,
    upkeep: Upkeep,
) -> int:
    settings = shares[0]
    is_local = not advertise and parse_endpoint(settings.listen).is_local
    spool = Path(os.environ.get("RANKSCOPE_SPOOL") or folder / "spool").absolute()
    is_our_spool = not os.environ.get("RANKSCOPE_SPOOL")
    # A spool that the user named may hold other runs' files.
    not_ours = set() if is_our_spool else set(spool_files(spool))
    resumes = any(os.path.exists(Path(share.out, "run.json")) for share in shares)
    collectors = [
        CollectorProcess("rankscope.cli.run_collector", dataclasses.asdict(share), _warn)
        for share in shares
    ]
    monitor = NodeMonitor(_warn)
    keeper = Keeper(_warn)

    def look_around() -> None:
        with _never_fatal("look after the collector"):
            for collector in collectors:
                collector.check()
            monitor.check()

    notes: dict[str, JobNote] = {}

    def note_signal(number: int) -> None:
        if number in _ENDING_SIGNALS:
            notes.setdefault(INTERRUPTED, JobNote(signal.Signals(number).name, time.time_ns()))

    with contextlib.ExitStack() as held:
        try:
            black_box = keeper.start()
            bound = map(parse_endpoint, _start_all(collectors, shares))
            environment = os.environ | {
                "RANKSCOPE_ENDPOINT": ",".join(advertised(each, advertise) for each in bound),
                "RANKSCOPE_SPOOL": str(spool),
            }
            if len(shares) > 1 and is_local and not environment.get("RANKSCOPE_SPREAD"):
                environment["RANKSCOPE_SPREAD"] = "process"  # Else one would get them all.
            if settings.key is not None:
                environment["RANKSCOPE_KEY"] = settings.key
            if resumes:
                _warn(f"{folder} already holds a run; adding to it")
            if with_monitor:
                monitor.start(environment)
            environment |= {**capturing, **black_box}
            if capturing and not is_local:
                ours = {
                    *capturing,
                    *(name for name in environment if name.startswith("RANKSCOPE_")),
                }
                environment |= forwarding(ours, command, environment, _warn)
            held.enter_context(signals_held())
            try:
                job = start_job(command, environment)
            except OSError as error:
                _warn(f"{command[0]}: cannot be run: {error.strerror}")
                raise typer.Exit(_EXIT_NOT_EXECUTABLE) from None
            with _never_fatal("keep the run's digests current"):
                held.enter_context(upkeep)  # Only now, so that its thread blocks the signals too.
            status = wait_for_job(job, look_around, note_signal)
            if status:
                notes[ENDED_BADLY] = JobNote(f"status {status}", time.time_ns())
        finally:
            with _never_fatal("recover the last rows"):
                keeper.stop()
            with _never_fatal("stop the monitor"):
                monitor.stop()
            _stop_all(collectors)
    with _never_fatal(f"import {spool}; try `rankscope import {spool} --out {folder}`"):
        files = [path for path in spool_files(spool) if path not in not_ours]
        import_spool(files, shares, _warn, remove=is_our_spool)
    with _never_fatal("note how the job ended"):
        _add_notes(notes, settings)
    if is_our_spool:
        with contextlib.suppress(OSError):
            spool.rmdir()
    return status


def _start_all(collectors: list[CollectorProcess], shares: list[Settings]) -> list[str]:
    """The endpoints that they have bound. If one fails, the others leave no new folder."""
    folders = [Path(share.out) for share in shares]
    new = {path for path in (folders[0].parent, *folders) if not os.path.lexists(path)}
    for collector in collectors:
        collector.launch()
    bound, errors = {}, []
    for collector, folder in zip(collectors, folders, strict=True):
        try:
            bound[folder] = collector.start()
        except RankscopeError as error:
            errors.append(error)
    if errors:
        _stop_all(collectors)
        for folder in new.intersection(bound):
            shutil.rmtree(folder, ignore_errors=True)
        if bound and folders[0].parent in new:
            with contextlib.suppress(OSError):
                folders[0].parent.rmdir()
        raise errors[0]
    return list(bound.values())


def _stop_all(collectors: list[CollectorProcess]) -> None:
    for step in (CollectorProcess.ask_to_stop, CollectorProcess.stop):
        for collector in collectors:
            with _never_fatal("stop the collector"):
                step(collector)


def _add_notes(notes: Mapping[str, JobNote], settings: Settings) -> None:
    """From them `why` tells a job that was cancelled, or that failed, from one that just ended."""
    if notes:
        with settings.reopen() as writer:
            writer.notes.update({subject: str(note) for subject, note in notes.items()})


def _print_report(folder: Path, stalled_after_ns: int) -> None:
    from rankscope.analysis.report import build_report
    from rankscope.store.run import open_run
    from rankscope.views.report import print_report
    from rankscope.views.terminal import console

    with open_run(folder) as finished:
        with showing_progress("Summarising"):
            report = build_report(finished, stalled_after_ns)
        files = (entry.name for manifest in finished.manifests for entry in manifest.files)
        is_compact = any(name.endswith(".parquet") for name in files)
    print_report(console(stderr=True), report)
    _warn(f"the {'Parquet' if is_compact else 'CSV'} files are in {folder}")


def _job_sources(shares: list[Settings]) -> set[str]:
    """Leaves out monitors and exporters, which record whatever the job does."""
    from rankscope.store.manifest import read_manifest

    found: set[str] = set()
    for share in shares:
        with contextlib.suppress(RankscopeError):  # No run yet; or one that its collector refuses.
            sources = read_manifest(Path(share.out))[1]
            found |= {s.source for s in sources if s.kind == "process" and s.role != "monitor"}
    return found


def _why_nothing_recorded(captured: list[str]) -> str:
    if not captured:
        return (
            "no process of the job recorded anything. If it does not embed rankscope, add"
            " `--capture mpi` or `--capture torch`"
        )
    causes = [_SILENT_IF[name] for name in captured]
    return (
        f"no process of the job recorded anything, though it had --capture {','.join(captured)}."
        f" {' '.join(causes)} Ranks on other machines or in containers need the variables, the"
        " files that they name, and --advertise. `rankscope doctor` checks a host"
    )


@contextlib.contextmanager
def _never_fatal(action: str) -> Iterator[None]:
    """Once the job has started, its exit status is ours, whatever else goes wrong."""
    try:
        yield
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        _warn(f"could not {action}: {str(error) or type(error).__name__}")


def _warn(message: str) -> None:
    with contextlib.suppress(OSError):
        warn(message)
