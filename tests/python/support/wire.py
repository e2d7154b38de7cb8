"""Messages made from docs/wire-format.md alone, for tests that need ones no library would send."""

import json
import math
import struct
import time
import zlib

import zmq

TOPIC = b"rankscope/1/acked/"
SOURCE = "00000000000000a1"
STEP_FIELDS = "rank:i32,step:i64,name:s16"

_PACKING = {"i16": "h", "i32": "i", "i64": "q", "f64": "d", "s16": "H"}
_NULLS = {"i16": -(2**15), "i32": -(2**31), "i64": -(2**63), "f64": math.nan, "s16": 0}


def message(header, contents=(), **changes):
    """`contents` has (name, fields, rows as tuples). Returns the header's bytes and the payload."""
    strings, listed, payload = {}, [], b""
    for name, fields, rows in contents:
        types = [field.split(":")[1] for field in fields.split(",")]
        listed.append({"name": name, "rows": len(rows), "fields": fields})
        for row in rows:
            for kind, cell in zip(types, row, strict=True):
                if isinstance(cell, str):
                    cell = strings.setdefault(cell, len(strings) + 1)
                payload += struct.pack("<" + _PACKING[kind], _NULLS[kind] if cell is None else cell)
    whole = {"dropped": {}, "strings": list(strings), "tables": listed, **header, **changes}
    return json.dumps(whole).encode(), payload


def batch(seq, first_row, contents, source=SOURCE, **changes):
    rows = sum(len(table[2]) for table in contents)
    header = {"type": "batch", "source": source, "seq": seq, "first_row": first_row, "rows": rows}
    return message(header, contents, **changes)


def steps(seq, source=SOURCE, **changes):
    """Batch `seq` of a source whose batches have ten spans each, with `step` counting from 0."""
    first = (seq - 1) * 10
    rows = [(0, step, "step") for step in range(first, first + 10)]
    return batch(seq, first, [("spans", STEP_FIELDS, rows)], source, **changes)


def _vitals(source, recorded):
    process = {"host": "n01", "pid": 7, "program": "job", "role": "worker", "ranks": [0]}
    return {"source": source, "time_ns": time.time_ns(), "recorded": recorded, "process": process}


def heartbeat(oldest=1, source=SOURCE, state=(), **changes):
    before = (oldest - 1) * 10
    header = {"type": "heartbeat", "oldest": oldest, "rows_before": before}
    return message(header | _vitals(source, before), state, **changes)


def goodbye(seq, source=SOURCE, **changes):
    before = (seq - 1) * 10
    header = {"type": "goodbye", "seq": seq, "first_row": before, "rows": 0}
    return message(header | _vitals(source, before), **changes)


def message_file(messages):
    framed = (
        struct.pack("<III", len(header), len(payload), zlib.crc32(header + payload))
        + header
        + payload
        for header, payload in messages
    )
    return b"rankscope/1\n" + b"".join(framed)


class Publisher:
    """A socket that sends exactly what it is told to, under any topic."""

    def __init__(self, endpoint, **options):
        self._context = zmq.Context()
        self.socket = self._context.socket(zmq.XPUB)
        for name, value in {"xpub_manual": 1, "sndhwm": 0, "rcvtimeo": 60_000, **options}.items():
            setattr(self.socket, name, value)
        self.socket.connect(endpoint)
        self.acknowledged = {}
        self.subscriptions = 0
        self.window = None

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self._context.destroy(linger=0)

    def read(self):
        frame = self.socket.recv()
        if frame[0] == 1:
            assert frame[1:] == TOPIC
            self.socket.subscribe(b"")
            self.subscriptions += 1
        elif frame[0] == 2:
            self.window = struct.unpack_from("<I", frame, 9)[0]
            for source, seq in struct.iter_unpack("<QQ", frame[13:]):
                self.acknowledged[f"{source:016x}"] = seq

    def read_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, f"still waiting, with {self.acknowledged}"
            self.read()

    def send_frames(self, frames):
        self.read_until(lambda: self.subscriptions)
        self.socket.send_multipart(frames)

    def send(self, *messages):
        for each in messages:
            self.send_frames([TOPIC, *each])

    def wait_for_ack(self, seq, source=SOURCE):
        self.read_until(lambda: self.acknowledged.get(source, 0) >= seq)
