"""The one message that flows upstream: the collector's clock, the window and acknowledgements."""

from __future__ import annotations

import struct
from collections.abc import Mapping

_HEAD = struct.Struct("<BqI")
_ACK = struct.Struct("<QQ")


def encode_beacon(clock_ns: int, window_bytes: int, committed: Mapping[str, int]) -> bytes:
    acks = [_ACK.pack(int(source, 16), seq) for source, seq in committed.items()]
    return b"".join([_HEAD.pack(2, clock_ns, window_bytes), *acks])
