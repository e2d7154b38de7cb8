"""How one collector asks another for the time. See docs/wire-format.md."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import NamedTuple

from rankscope.wire.message import ACKED_TOPIC

QUESTION_TOPIC = ACKED_TOPIC + b"clock"

_QUESTION = struct.Struct("<Qq?")
_HEAD = struct.Struct("<B8sqq")
_HEARD = struct.Struct("<Qqq")
_ANSWER = 3


class Question(NamedTuple):
    asker: int
    sent_ns: int
    urgent: bool  # It has had no answer yet.


class Heard(NamedTuple):
    asker: int
    sent_ns: int
    arrived_ns: int


class Answer(NamedTuple):
    clock: str  # The name of the monotonic clock of `sent_ns` and each `arrived_ns`.
    base_ns: int
    sent_ns: int
    heard: Iterable[Heard]


def encode_question(question: Question) -> list[bytes]:
    return [QUESTION_TOPIC, _QUESTION.pack(*question)]


def decode_question(frames: list[bytes]) -> Question | None:
    if frames[0] != QUESTION_TOPIC or len(frames) != 2 or len(frames[1]) < _QUESTION.size:
        return None
    return Question(*_QUESTION.unpack_from(frames[1]))


def encode_answer(answer: Answer) -> bytes:
    head = _HEAD.pack(_ANSWER, bytes.fromhex(answer.clock), answer.base_ns, answer.sent_ns)
    return b"".join([head, *(_HEARD.pack(*heard) for heard in answer.heard)])


def decode_answer(frame: bytes) -> Answer | None:
    if len(frame) < _HEAD.size or frame[0] != _ANSWER or (len(frame) - _HEAD.size) % _HEARD.size:
        return None
    _, clock, base_ns, sent_ns = _HEAD.unpack_from(frame)
    heard = map(Heard._make, _HEARD.iter_unpack(frame[_HEAD.size :]))
    return Answer(clock.hex(), base_ns, sent_ns, heard)
