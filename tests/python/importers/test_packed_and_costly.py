"""Archives, and small files that would cost without bound."""

import gzip
import io
import json
import pickle
import struct
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from rankscope import open_run

CASES = Path(__file__).parent / "cases"
DUMPS = {path.name: path.read_bytes() for path in CASES.glob("fr-coalesced-collective/dumps/*")}
LOG = (CASES / "inspector-written-at-exit/logs/n01-pid100.log").read_bytes()


def tar(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return packed.getvalue()


@pytest.fixture
def imported(tmp_path, cli, out):
    def run(data, name="rank_0"):
        (tmp_path / name).write_bytes(data)
        return cli("import", tmp_path / name, "--out", out)

    return run


@pytest.mark.parametrize(
    "packed",
    [
        tar({f"./job_7/{name}.gz": gzip.compress(data) for name, data in DUMPS.items()}),
        tar({f"../{name}": data for name, data in DUMPS.items()}),
        zipped({"dumps.tgz": gzip.compress(tar(DUMPS)), "__MACOSX/._dumps.tgz": b"\0\5"}),
        gzip.compress(tar({"dumps.zip": zipped(DUMPS)})),
        tar({f"home/u/.cache/torch/{name}": data for name, data in DUMPS.items()}),
    ],
    ids=["gzip in tar", "names that climb", "tgz in zip", "zip in tgz", "hidden folder"],
)
def test_archives_are_read_in_place(imported, tmp_path, packed):
    code, out, err = imported(packed, "attachment")
    assert (code, err) == (0, "") and out.startswith("4 Flight Recorder dumps: 7 rows")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["attachment", "run"]
    assert not list(tmp_path.parent.glob("rank_*"))


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_members_of_a_zip_with_one_name_are_both_read(imported, out):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path in CASES.glob("inspector-written-at-exit/logs/*"):
            archive.writestr("inspector.log", path.read_bytes())
    assert imported(packed.getvalue())[::2] == (0, "")
    assert open_run(out).status().stored == 120


def test_an_encrypted_member_does_not_keep_the_others_from_being_read(imported):
    packed = bytearray(zipped({"secret": b"x", **DUMPS}))
    packed[packed.index(b"PK\1\2") + 8] |= 1
    _, out, err = imported(packed)
    assert "secret: is encrypted" in err and out.startswith("4 Flight Recorder dumps")


def test_the_dumps_of_an_archive_share_one_allowance(imported):
    """Each is within the limit for one."""
    dump = b'{"pg_config": {}, "x": "' + b"," * 900_000 + b'"}'
    _, out, err = imported(gzip.compress(tar({f"rank_{n}": dump for n in range(8)})))
    assert out.startswith("2 Flight Recorder dumps") and err.count("more values than") == 6


def test_a_message_file_may_be_packed(imported, tmp_path, cli):
    path = next((Path(__file__).parents[2] / "fixtures").rglob("*.rankscope"))
    plain = cli("import", path, "--out", tmp_path / "plain")[1]
    assert imported(gzip.compress(path.read_bytes()))[1].split(" to ")[0] == plain.split(" to ")[0]


def test_what_precedes_the_damage_in_an_archive_is_used(imported, out):
    code, _, err = imported(gzip.compress(LOG, compresslevel=0)[: len(LOG) // 2])
    assert code == 0 and "cannot be read to its end" in err
    assert open_run(out).status().stored == 14


def test_a_wrong_checksum_at_the_end_of_a_tgz_is_noticed(imported):
    packed = gzip.compress(tar(DUMPS) + bytes(200_000))
    assert "CRC check failed" in imported(packed[:-8] + bytes(4) + packed[-4:])[2]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (zipped(DUMPS)[:-40], "cannot be read to its end"),
        (zipped(DUMPS, zipfile.ZIP_BZIP2), "another method than deflate"),
        (gzip.compress(tar({"a": gzip.compress(tar({"b": zipped(DUMPS)}))})), "too many times"),
        (tar({"notes.txt": b"hello"}), "rank_0/notes.txt: is none of these"),
    ],
    ids=["cut", "bzip2", "deep", "other files"],
)
def test_an_unusable_archive_is_named_with_the_cause(imported, data, cause):
    code, _, err = imported(data)
    assert code == 2 and cause in err


def shared_lists():
    entry = json.loads(DUMPS["rank_0.json"])["entries"][0]
    entry |= {"input_sizes": [[1] * 60] * 1000, "input_dtypes": ["Float"] * 1000}
    return pickle.dumps({"entries": [entry] * 1000})


def nested_tuple(where):
    """Hashing it visits 2**60 tuples."""
    key = b")q\0" + b"h\0\x86q\0" * 60
    if where == "key":
        return b"\x80\2}" + key + b"Ns."
    entry = json.loads(DUMPS["rank_0.json"])["entries"][0] | {"input_dtypes": [b"@"]}
    return pickle.dumps({"entries": [entry]}, 3).replace(b"C\1@", key)


def test_costly_files_are_refused_within_bounds(tmp_path):
    """In a process of its own, so that its memory shows and a runaway is killed."""
    head = b'{"entries": ['
    noise = json.dumps([str(number * 7919) for number in range(60_000)]).encode()
    files = {
        "rank_0": (nested_tuple("key"), "a key is a tuple"),
        "rank_1": (nested_tuple("type"), "a tuple is where a name belongs"),
        "rank_2": (shared_lists(), "more values than"),
        "rank_3": (b"\x80\5\x96" + struct.pack("<Q", 3 << 30) + b"ab.", "more than plain data"),
        "rank_4": (b"\x80\4X" + struct.pack("<I", 3 << 30) + b"ab.", "cut off"),
        "rank_5": (gzip.compress(head + b" " * (40 << 20)), "unpacks to over"),
        "rank_6": (gzip.compress(head + noise + b",[]" * 3_000_000 + b"]}"), "more values than"),
        "rank_7": (head, "cut off"),
        "rank_8": (head, "cut off"),
        "sparse.log": (LOG[:200], "nothing after line 1 was read"),
        "junk.log": (LOG[:200] + b"\n{" * 400_000, "nothing after line 1,000 was read"),
    }
    for name, (data, _) in files.items():
        with open(tmp_path / name, "wb") as file:
            file.write(data)
            if name in ("rank_7", "sparse.log"):
                file.truncate(1900 << 20)
            for offset in range(1 << 20, 1900 << 20, 1 << 20) if name == "rank_8" else ():
                file.seek(offset)
                file.write(b" ")
    script = """if True:
        import resource, sys
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        from rankscope.cli.main import main
        code = main(sys.argv[1:])
        print(next(l.split()[1] for l in open("/proc/self/status") if l.startswith("VmHWM")))
        sys.exit(code)"""
    command = [sys.executable, "-c", script, "import", tmp_path, "--out", tmp_path / "run"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert result.returncode == 2 and int(result.stdout) < 1 << 20
    for name, (_, cause) in files.items():
        assert any(f"{name}: " in line and cause in line for line in result.stderr.splitlines())
