"""Loads a JSON or pickle file as lists, dicts, text and numbers, at a cost that its size bounds."""

from __future__ import annotations

import io
import json
import pickle
import pickletools
from collections.abc import Callable
from typing import Any, BinaryIO

from rankscope.importers.files import is_pickle

# About 10,000 entries of a dump. Only a compressed file or a pickle can exceed its size's share.
FREE_VALUES = 1_000_000
VALUES_A_BYTE = 4
# For all of an archive's dumps together, each of which is counted in loading and again in reading.
FREE_VALUES_IN_ALL = 2 * FREE_VALUES
VALUES_A_BYTE_IN_ALL = 4 * VALUES_A_BYTE

_BLOCK_BYTES = 1 << 20
_HOLE = bytes(4096)
_NAMES = {ord(opcode.code): opcode.name for opcode in pickletools.opcodes}
_DATA = """PROTO FRAME STOP MARK NONE NEWTRUE NEWFALSE BININT BININT1 BININT2 LONG1 BINFLOAT
    BINUNICODE SHORT_BINUNICODE BINSTRING SHORT_BINSTRING BINBYTES SHORT_BINBYTES
    EMPTY_LIST APPEND APPENDS EMPTY_TUPLE TUPLE TUPLE1 TUPLE2 TUPLE3 EMPTY_DICT SETITEM SETITEMS
    BINPUT LONG_BINPUT MEMOIZE BINGET LONG_BINGET"""


class DataError(Exception):
    """Why a file is not usable."""


class Allowance:
    """Values that may yet be handled. Compression and a pickle's shared parts multiply them."""

    def __init__(self, stored_bytes: int) -> None:
        self._share = self._left = FREE_VALUES + VALUES_A_BYTE * stored_bytes
        self._left_in_all = FREE_VALUES_IN_ALL + VALUES_A_BYTE_IN_ALL * stored_bytes

    def renew(self) -> None:
        """For another pass, or another dump in the same archive."""
        self._left = min(self._share, self._left_in_all)

    def spend(self, values: int) -> None:
        self._left -= values
        self._left_in_all -= values
        if self._left < 0:
            raise DataError(
                "it holds more values than a file of its size may; if it is packed, unpack it first"
            )


def read_data(file: BinaryIO) -> bytes:
    """Up to the first hole, as a sparse file or a crashed file system leaves."""
    blocks = []
    while block := file.read(_BLOCK_BYTES):
        data, hole, _ = block.partition(_HOLE)
        blocks.append(data)
        if hole:
            break
    return b"".join(blocks)


def load(data: bytes, allowance: Allowance) -> Any:
    try:
        if is_pickle(data):
            return _DataUnpickler(data, allowance).load()
        allowance.spend(sum(map(data.count, (b",", b"[", b"{"))))
        return json.loads(data)
    except DataError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        cause = str(error) or type(error).__name__
        raise DataError(f"it is cut off or damaged ({cause:.120})") from None


# The pure Python one: in C, a damaged memo index makes it allocate gigabytes.
class _DataUnpickler(pickle._Unpickler):
    """Takes only the instructions that make plain data, and counts them."""

    stack: list[Any]

    def __init__(self, data: bytes, allowance: Allowance) -> None:
        super().__init__(io.BytesIO(data))
        self._spend = allowance.spend
        allowed = set(_DATA.split())
        self._loaders: dict[int, Callable[[Any], None]] = {
            code: loader for code, loader in self.dispatch.items() if _NAMES[code] in allowed
        }
        # These two only reach `find_class`, which can then say what was asked for.
        for code in (*pickle.GLOBAL, *pickle.STACK_GLOBAL):
            self._loaders[code] = self.dispatch[code]
        vars(self)["dispatch"] = self

    def __getitem__(self, code: int) -> Callable[[Any], None]:
        self._spend(1)
        if code not in self._loaders:
            raise DataError(
                f"the pickle is damaged, or holds more than plain data ({_NAMES.get(code, code)})"
            )
        if code == _SETITEMS:
            _check_keys(self.stack[::2])
        elif code == _SETITEM:
            _check_keys(self.stack[-2:-1])
        return self._loaders[code]

    def find_class(self, module: str, name: str) -> Any:
        raise DataError(
            f"the pickle asks for {module:.80}.{name:.80}, which no dump does; it was not run"
        )


_SETITEM, _SETITEMS = ord(pickle.SETITEM), ord(pickle.SETITEMS)


def _check_keys(keys: list[Any]) -> None:
    """A nested tuple can take for ever to hash, large numbers to collide, long texts to compare."""
    for key in keys:
        if not (len(key) <= 1024 if type(key) is str else type(key) is int and abs(key) < 2**32):
            raise DataError(f"a key is a {type(key).__name__}, and not a name or a small number")
