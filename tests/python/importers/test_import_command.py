import json
import os

from rankscope import open_run
from rankscope.importers.files import MAX_FILE_BYTES
from support.runs import snapshot

DUMP = json.dumps({"entries": [], "pg_config": {"0": {"ranks": "[0]"}}})


def test_kinds_are_told_by_content_and_other_files_are_named(tmp_path, cli):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "0.log").write_text(DUMP)
    (tmp_path / "rank_1.json").write_text('{"mine": 1}')
    (tmp_path / "empty").touch()
    for _ in range(2):  # The second time, the run is itself under the path.
        code, out, err = cli("import", tmp_path, "--out", tmp_path / "run")
        assert code == 0 and out.startswith("1 Flight Recorder dump:")
        assert len(err.splitlines()) == 2
        assert "rank_1.json: is none of these" in err and "empty: is empty" in err
    assert len(open_run(tmp_path / "run").status().sources) == 1


def test_with_nothing_to_import_no_run_is_made(tmp_path, cli):
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    with open(tmp_path / "rank_0", "w") as huge:
        huge.write(DUMP)
        huge.truncate(MAX_FILE_BYTES + 1)
    for name, cause in {
        "absent": "no such file",
        "folder": "holds no files",
        "pipe": "not a regular file",
        "rank_0": "limit of 2 GiB",
    }.items():
        code, out, err = cli("import", tmp_path / name, "--out", tmp_path / "run")
        assert (code, out, len(err.splitlines())) == (2, "", 1) and cause in err
    assert not (tmp_path / "run").exists()


def test_a_foreign_out_folder_is_left_alone(tmp_path, cli):
    (tmp_path / "rank_0").write_text(DUMP)
    before = snapshot(tmp_path)
    code, _, err = cli("import", tmp_path / "rank_0", "--out", tmp_path)
    assert code == 2 and "is not a run folder" in err and len(err.splitlines()) == 1
    assert snapshot(tmp_path) == before
