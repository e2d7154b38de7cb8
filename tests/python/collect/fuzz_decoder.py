"""Feeds mutated messages and message files through the receiver and the importer to a run folder.

    PYTHONPATH=tests/python python tests/python/collect/fuzz_decoder.py SECONDS [FIRST_SEED]

A case fails if anything is raised, or the folder cannot be read back with its rows accounted for.
"""

import copy
import io
import json
import random
import sys
import tempfile
import time
import traceback
from pathlib import Path

from rankscope import open_run
from rankscope.collect.message_files import import_message_file
from rankscope.collect.receiver import Receiver
from rankscope.store.schema import TABLES
from rankscope.store.writer import RunWriter
from rankscope.wire.message_file import read_messages
from support import wire

CAPTURE = Path(__file__).parents[2] / "fixtures" / "wire-format-1"
ODD_VALUES = [
    *(None, True, -1, 0, 1, 2, 65536, 2**31, 2**62 - 1, -(2**62) + 1, 2**63, 10**30, 1.5),
    *(float("nan"), "", "\0", "\ud800", '=a,"\r\n', "x" * 70_000, "goodbye", "batch", "heartbeat"),
    *([], {}, [None], [[]], {"": 2**61, "a": 2**61 - 1}, *TABLES),
]
ODD_TYPES = ["i16", "i32", "i64", "f64", "s16", "q8", "i8", "s32", "", "i64,host:s16"]


def seed_messages(capture=CAPTURE):
    """What the C++ library really sent."""
    [path] = capture.glob("*.rankscope")
    return [(each.header, each.payload) for each in read_messages(io.BytesIO(path.read_bytes()))]


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8, 64])):
        at = rng.randrange(len(data) + 1)
        filler = rng.choice([rng.randbytes(8), b"\xff" * 7 + b"\x7f", bytes(8), b"\xff" * 8])
        if rng.random() < 0.9:
            size = min(rng.choice([1, 2, 8]), len(data) - at)
            data[at : at + size] = filler[:size]
        else:
            data[at : at + rng.choice([0, 1, 9, len(data)])] = filler[: rng.randrange(3)]
    return bytes(data)


def places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutate_header(rng, header):
    holder, key = rng.choice(list(places(header)))
    if key == "fields" and isinstance(holder[key], str) and rng.random() < 0.8:
        fields = [field.partition(":")[::2] for field in holder[key].split(",")]
        a, b = rng.randrange(len(fields)), rng.randrange(len(fields))
        names = rng.choice(list(TABLES.values())).column_names
        fields[a] = rng.choice(
            [(fields[a][0], rng.choice(ODD_TYPES)), (rng.choice(names), fields[a][1]), fields[b]]
        )
        holder[key] = ",".join(map(":".join, fields))
    elif rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(rng.choice(ODD_VALUES))


def mutated_source(rng, seeds):
    source, messages = f"{rng.getrandbits(64):016x}", []
    for header, payload in seeds:
        header = copy.deepcopy(header) | {"source": source}
        for _ in range(rng.choice([0, 0, 0, 1, 1, 3])):
            mutate_header(rng, header)
        encoded = json.dumps(header).encode()
        if rng.random() < 0.05:
            encoded = mutate_bytes(rng, encoded)
        if rng.random() < 0.3:
            payload = mutate_bytes(rng, payload)
        messages += [(encoded, payload)] * rng.choice([1] * 12 + [0, 2])
    if rng.random() < 0.1:
        rng.shuffle(messages)
    return messages


def run_case(seed, seeds):
    """Returns the number of messages that it tried."""
    rng, tried = random.Random(seed), 0
    with tempfile.TemporaryDirectory() as scratch:
        folder, path = Path(scratch, "run"), Path(scratch, "spool.rankscope")
        with RunWriter(folder, sync=False) as writer:
            receiver = Receiver(writer, lambda _: None)
            for number in range(100):
                messages = mutated_source(rng, seeds)
                tried += len(messages)
                if number < 80:
                    for each in messages:
                        receiver.receive([wire.TOPIC, *each], time.time_ns())
                    continue
                data = wire.message_file(messages)
                path.write_bytes(mutate_bytes(rng, data) if rng.random() < 0.5 else data)
                import_message_file(writer, path)
            receiver.prepare_commit(time.time_ns(), last=True)
        with open_run(folder) as run:
            rows = {name: run.table(name).num_rows for name in TABLES}
            stored = sum(rows[name] for name, table in TABLES.items() if table.kind != "state")
            assert stored == run.status().stored > 0
    return tried


def main(seconds, first_seed=0):
    seeds, deadline = seed_messages(), time.monotonic() + seconds
    seed, tried, failed = first_seed, 0, []
    while time.monotonic() < deadline:
        try:
            tried += run_case(seed, seeds)
        except Exception:
            print(f"seed {seed}: {traceback.format_exc(limit=-4)}", flush=True)
            failed.append(seed)
        seed += 1
    print(f"{seed - first_seed:,} cases, {tried:,} messages; failing seeds: {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
