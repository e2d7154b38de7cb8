import random

import pyarrow as pa
import pytest

from rankscope.store import csv_text

EDGES = [
    0,
    1,
    9_999,
    10_000,
    10_001,
    10**8 - 1,
    10**8,
    10**16,
    1_798_169_341_434_345_533,
    2**63 - 1,
]


def random_column(rng, rows):
    low, spread = rng.choice([*EDGES, -5]), rng.choice([0, 1, 30, *EDGES])
    special = rng.choice([[], [], [None], [0], [None, *EDGES]])
    return [
        rng.choice(special)
        if special and rng.random() < 0.2
        else min(low + rng.randint(0, spread), 2**63 - 1)
        for _ in range(rows)
    ]


@pytest.mark.parametrize("rows", [1, 7, 600])
def test_lines_are_what_python_would_print(rows):
    rng = random.Random(rows)
    for _ in range(150):
        numbers = [random_column(rng, rows) for _ in range(3)]
        text = rng.choices(rng.sample(["a", "bb", "层", None], rng.randint(1, 4)), k=rows)
        columns = [(each, pa.array(each, pa.int64())) for each in numbers]
        columns.append((text, pa.array(text, pa.string()).dictionary_encode()))
        rng.shuffle(columns)
        lines, _ = csv_text.encode(pa.record_batch([array for _, array in columns], list("abcd")))
        assert bytes(lines).decode().split("\n")[:-1] == [
            ",".join("" if cell is None else str(cell) for cell in row)
            for row in zip(*(values for values, _ in columns), strict=True)
        ]
