"""Prints every row as a line of JSON, using only pyzmq. See docs/wire-format.md.

python examples/subscriber.py tcp://127.0.0.1:5555 &
RANKSCOPE_ENDPOINT=tcp://127.0.0.1:5555 build/bin/example_scopes
"""

import json
import math
import struct
import sys
from collections.abc import Iterator
from typing import Any

import zmq


def cell(kind: str, data: bytes, strings: list[str]) -> int | float | str | None:
    number = int.from_bytes(data, "little", signed=kind != "s16")
    if kind == "s16":
        return strings[number - 1] if number else None
    if kind == "f64":
        (real,) = struct.unpack("<d", data)
        return None if math.isnan(real) else real
    known = kind.startswith("i") and number != -(1 << 8 * len(data) - 1)
    return number if known else None


def rows(header: dict[str, Any], payload: bytes) -> Iterator[dict[str, Any]]:
    end = 0
    for table in header["tables"]:
        fields = [field.split(":") for field in table["fields"].split(",")]
        for _ in range(table["rows"]):
            row = {"table": table["name"], "source": header["source"]}
            for name, kind in fields:
                start, end = end, end + int(kind[1:]) // 8
                row[name] = cell(kind, payload[start:end], header["strings"])
            yield row


def main(endpoint: str) -> None:
    socket = zmq.Context().socket(zmq.SUB)
    socket.subscribe(b"rankscope/1/")
    socket.bind(endpoint)
    print("listening on", socket.getsockopt_string(zmq.LAST_ENDPOINT), file=sys.stderr, flush=True)
    last_seq: dict[str, int] = {}
    while True:
        _topic, text, payload = socket.recv_multipart()
        header = json.loads(text)
        if header["type"] == "batch":
            if missed := header["seq"] - last_seq.get(header["source"], 0) - 1:
                print(f"missed {missed} batches of {header['source']}", file=sys.stderr)
            last_seq[header["source"]] = header["seq"]
            for row in rows(header, payload):
                print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5555")
