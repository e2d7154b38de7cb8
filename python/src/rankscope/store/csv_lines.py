"""Assembles CSV lines at about a third of the cost of casting each column and joining them.

Every line is spelled with the same number of words from one vocabulary: a dictionary's cells, a
number's leading digits, and groups of four digits. One `take` then writes all the text.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

_GROUP = 10_000
_UNPADDED, _ZERO = _GROUP, 2 * _GROUP  # Places in `_digit_words`.
_ROWS_PER_LEAD = 16  # Spelling out a column's leading digits must cost little for each row.
_FEW_ROWS = 512  # Below this, numpy's cost for each call outweighs what it saves.


def text_scalar(value: str) -> pa.Scalar:
    """Given a bare Python value, Arrow spends far longer on guessing its type."""
    return pa.scalar(value, pa.string())


@cache
def _digit_words() -> pa.Array:
    padded = [f"{number:04}" for number in range(_GROUP)]
    return pa.array([*padded, *(word.lstrip("0") for word in padded), "0"], pa.string())


class Lines:
    """Add what each line holds from left to right, separators included, then call `finish`."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._vocabulary = [_digit_words()] if rows >= _FEW_ROWS else []
        self._size = sum(map(len, self._vocabulary))
        self._words: list[tuple[npt.NDArray[Any] | int, int]] = []  # Codes, and where 0 points.
        self._constant = ""  # Goes in front of the next word.
        self.starts = np.zeros(1, np.int32)  # After `finish`: each line's offset, then the size.

    def add_constant(self, text: str) -> None:
        self._constant += text

    def add_cells(self, cells: pa.Array, indices: pa.Array) -> None:
        """Nulls in either are empty cells."""
        indices = indices.cast(pa.int32())
        if indices.null_count:
            indices = indices.fill_null(pa.scalar(len(cells), pa.int32()))
            cells = pa.concat_arrays([cells, pa.nulls(1, pa.string())])
        codes = indices.to_numpy()
        low, high = int(codes.min()), int(codes.max())
        self._add_words(cells[low : high + 1], codes, low)

    def add_numbers(self, values: pa.Array) -> None:
        if self._rows >= _FEW_ROWS and values.type == pa.int64():
            present = values.is_valid() if values.null_count else None
            numbers = (
                values if present is None else values.fill_null(pa.scalar(0, pa.int64()))
            ).to_numpy()
            if (low := int(numbers.min())) >= 0:
                self._add_counts(numbers, low, present)
                return
        self._add_words(values.cast(pa.string()), np.arange(self._rows), 0)

    def finish(self) -> pa.Buffer:
        self._write_constant()
        codes = np.empty((self._rows, len(self._words)), np.int32)
        for place, (words, base) in enumerate(self._words):
            codes[:, place] = words + base
        vocabulary = pa.concat_arrays(self._vocabulary)
        text = pc.take(vocabulary, pa.array(codes.ravel(), pa.int32()), boundscheck=False)
        _, offsets, data = text.buffers()
        self.starts = np.frombuffer(offsets, np.int32, codes.size + 1)[:: len(self._words)]
        return data[: int(self.starts[-1])]

    def _add_counts(self, numbers: npt.NDArray[Any], low: int, present: pa.Array | None) -> None:
        """Peels off groups of digits until what leads them has few values. Nulls are given as 0."""
        groups: list[npt.NDArray[Any]] = []
        high, lead = int(numbers.max()), numbers
        while (high - low) * _ROWS_PER_LEAD > self._rows or (present is not None and not groups):
            above = lead // _GROUP
            digits = lead - above * _GROUP
            low, high = low // _GROUP, high // _GROUP
            if low == 0:
                digits += (above == 0) * _UNPADDED
            if low == 0 and not groups:
                is_zero = numbers == 0
                if present is not None:
                    is_zero &= present.to_numpy(zero_copy_only=False)
                digits[is_zero] = _ZERO
            groups.append(digits)
            lead = above
        leads = pa.array(low + np.arange(high - low + 1)).cast(pa.string())
        if low == 0 and groups:
            leads = pa.concat_arrays([pa.nulls(1, pa.string()), leads[1:]])
        self._add_words(leads, lead, low)
        if groups:
            self._write_constant()
        self._words += [(digits, 0) for digits in reversed(groups)]

    def _add_words(self, words: pa.Array, codes: npt.NDArray[Any], first_code: int) -> None:
        if len(words) == 1:
            self._constant += words[0].as_py() or ""
            return
        prefixed = pc.binary_join_element_wise(
            text_scalar(self._constant), words, text_scalar(""), null_handling="replace"
        )
        self._append(prefixed, codes, first_code)

    def _write_constant(self) -> None:
        if self._constant:
            self._append(pa.array([self._constant], pa.string()), 0, 0)

    def _append(self, words: pa.Array, codes: npt.NDArray[Any] | int, first_code: int) -> None:
        self._words.append((codes, self._size - first_code))
        self._vocabulary.append(words)
        self._size += len(words)
        self._constant = ""
