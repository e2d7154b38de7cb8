"""The pass plugin in an unmodified clang and opt, under `rankscope run`."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

from rankscope import open_run
from support import llvm

SMALL = """
static int square(int x) { return x * x; }
int sum_NUMBER(const int* values, int count) {
  int sum = 0;
  for (int i = 0; i < count; ++i) sum += square(values[i]) + NUMBER;
  return sum;
}
"""


@pytest.fixture(scope="module")
def plugin(build_dir):
    if llvm.llvm_tool(build_dir, "llvm-config") is None:
        pytest.skip("the build found no LLVM 19: install llvm-19-dev")
    return llvm.plugin(build_dir)


@pytest.fixture(scope="module")
def clang(build_dir, plugin):
    path = llvm.llvm_tool(build_dir, "clang")
    if path is None:
        pytest.skip("no clang 19: install clang-19")
    return [path, "-O2", f"-fpass-plugin={plugin}"]


@pytest.fixture
def small(tmp_path):
    path = tmp_path / "small.c"
    path.write_text(SMALL.replace("NUMBER", "1"))
    return path


def execute(*command, cwd=None, text_in=None, **variables):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, input=text_in, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def rankscope(*arguments, **options):
    return execute(sys.executable, "-m", "rankscope", *arguments, **options)


def assert_nothing_lost(folder, processes):
    status = json.loads(rankscope("status", folder, "--json").stdout)
    assert (status["dropped"], status["unconfirmed"]) == (0, 0)
    assert status["stored"] == status["recorded"] > 0
    assert [(s["role"], s["state"]) for s in status["sources"]] == processes * [
        ("compiler", "closed")
    ]


def test_a_parallel_build_of_short_processes_loses_nothing(clang, tmp_path):
    names = [f"unit_{number}.c" for number in range(200)]
    for number, name in enumerate(names):
        (tmp_path / name).write_text(SMALL.replace("NUMBER", str(number)))
    build = ["xargs", "-P8", "-n1", *clang, "-c"]
    rankscope("run", "--out", "run", "--", *build, cwd=tmp_path, text_in="\n".join(names))

    assert_nothing_lost(tmp_path / "run", len(names))
    with open_run(tmp_path / "run") as run:
        compiles = run.sql("""
            SELECT c.name, c.status, c.duration_ns - sum(p.self_ns) AS rest_ns,
                   min(p.self_ns) AS least_ns, count(*) AS places, max(position) AS last
            FROM compiles c JOIN passes p USING (source, compile)
            GROUP BY c.name, c.status, c.duration_ns""").to_pylist()
    assert sorted(c["name"] for c in compiles) == sorted(names)
    for row in compiles:
        assert row["status"] == "ok"
        assert row["places"] == row["last"] + 1 > 150
        assert min(row["rest_ns"], row["least_ns"]) >= 0

    report = json.loads(rankscope("report", tmp_path / "run", "--json").stdout)
    assert "InstCombinePass" in [row["name"] for row in report["passes"]]
    assert {row["name"] for row in report["compiles"]} <= set(names)
    assert report["compiles"][0]["top_pass"]


def test_our_own_sources_agree_with_the_time_report(clang, tmp_path):
    sources = [str(llvm.ROOT / source) for source in llvm.OWN_SOURCES]
    compiles = ["xargs", "-d\n", "-n1", *clang, *llvm.OWN_FLAGS, "-ftime-report", "-c"]
    done = rankscope(
        "run", "--out", "run", "--", *compiles, cwd=tmp_path, text_in="\n".join(sources)
    )
    theirs = llvm.optimiser_seconds(done.stderr)

    assert_nothing_lost(tmp_path / "run", len(sources))
    with open_run(tmp_path / "run") as run:
        ours = llvm.seconds_with_analyses(run)
        runs, rows = run.sql("SELECT sum(runs), count(*) FROM passes").to_pylist()[0].values()
        assert sorted(run.table("compiles")["name"].to_pylist()) == sorted(sources)
    assert runs > 20 * rows
    assert {name for name in theirs if "AnalysisManagerProxy" not in name} <= set(ours)
    # Both timed the same runs, so load moves both. The margin is for near ties.
    report = json.loads(rankscope("report", tmp_path / "run", "--json").stdout)
    reported = [row["name"] for row in report["passes"] if row["kind"] == "pass"]
    assert set(reported[:3]) <= set(llvm.top(theirs, 8))
    assert set(llvm.top(theirs, 3)) <= set(reported[:8])


def test_opt_reports_the_pipeline_that_it_was_given(build_dir, plugin, tmp_path):
    (tmp_path / "in.ll").write_text(
        "define void @f() { ret void }\ndefine void @g() noinline optnone { ret void }\n"
    )
    opt = [llvm.llvm_tool(build_dir, "opt"), f"-load-pass-plugin={plugin}", "-disable-output"]
    pipeline = "-passes=function(dce,lower-atomic,dce)"
    rankscope("run", "--out", "run", "--", *opt, pipeline, "in.ll", cwd=tmp_path)

    assert_nothing_lost(tmp_path / "run", 1)
    with open_run(tmp_path / "run") as run:
        assert run.table("compiles")["name"].to_pylist() == ["in.ll"]
        rows = run.sql(
            "SELECT name, runs FROM passes WHERE kind = 'pass' AND parent IS NOT NULL"
            " ORDER BY position"
        )
    # `optnone` skips every pass but a required one.
    assert [tuple(row.values()) for row in rows.to_pylist()] == [
        ("DCEPass", 1),
        ("LowerAtomicPass", 2),
        ("DCEPass", 1),
    ]


def test_a_plugin_given_twice_counts_each_compile_once(clang, small, tmp_path):
    rankscope("run", "--out", "run", "--", *clang, clang[-1], "-c", small, cwd=tmp_path)
    with open_run(tmp_path / "run") as run:
        assert run.table("compiles")["name"].to_pylist() == [str(small)]


def test_each_module_of_a_link_is_a_compile(build_dir, clang, plugin, tmp_path):
    names = [f"unit_{number}.c" for number in range(3)]
    for number, name in enumerate(names):
        (tmp_path / name).write_text(SMALL.replace("NUMBER", str(number)))
    execute(*clang[:-1], "-flto=thin", "-c", *names, cwd=tmp_path)
    link = [llvm.llvm_tool(build_dir, "llvm-lto2"), "run", f"--load-pass-plugin={plugin}"]
    link += ["--thinlto-threads=1", "-o", "linked"]
    for number in range(3):
        link += [f"unit_{number}.o", f"-r=unit_{number}.o,sum_{number},px"]
    rankscope("run", "--out", "run", "--", *link, cwd=tmp_path)

    assert_nothing_lost(tmp_path / "run", 1)
    with open_run(tmp_path / "run") as run:
        compiles = run.table("compiles")["name"].to_pylist()
    assert sorted(name for name in compiles if name.endswith(".c")) == names


def test_the_installed_plugin_works_wherever_its_prefix_is_moved(build_dir, clang, small, tmp_path):
    execute("cmake", "--install", build_dir, "--prefix", tmp_path / "prefix")
    prefix = (tmp_path / "prefix").rename(tmp_path / "moved")
    (installed,) = prefix.rglob("rankscope_llvm_plugin.so")
    assert f"{installed.parent}/librankscope" in execute("ldd", installed).stdout
    command = [*clang[:-1], f"-fpass-plugin={installed}", "-c", small]
    rankscope("run", "--out", "run", "--", *command, cwd=tmp_path)
    assert_nothing_lost(tmp_path / "run", 1)


def test_the_object_file_is_the_same_whatever_the_settings(clang, small, tmp_path):
    def build(command, **variables):
        done = execute(*command, "-c", small, cwd=tmp_path, **variables)
        return (tmp_path / "small.o").read_bytes(), done.stderr

    plain, _ = build(clang[:-1])
    assert build(clang, RANKSCOPE_ENDPOINT="") == (plain, "")
    assert build(clang, RANKSCOPE_ENDPOINT=f"file://{tmp_path}/messages") == (plain, "")
    assert len(list((tmp_path / "messages").iterdir())) == 1
    code, warning = build(clang, RANKSCOPE_ENDPOINT="tpc://nowhere")
    assert code == plain
    assert warning.count("\n") == 1
    assert "RANKSCOPE_ENDPOINT" in warning


def test_rows_go_to_the_spool_when_no_collector_answers(clang, small, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        spool = str(tmp_path / "spool")
        execute(
            *clang, "-c", small, cwd=tmp_path, RANKSCOPE_ENDPOINT=endpoint, RANKSCOPE_SPOOL=spool
        )
    rankscope("import", spool, "--out", tmp_path / "run")
    assert_nothing_lost(tmp_path / "run", 1)


def test_a_clang_of_another_version_warns_and_compiles(plugin, small, tmp_path):
    others = (shutil.which(f"clang-{major}") for major in (14, 15, 16, 17, 18, 20, 21))
    other = next(filter(None, others), None)
    if other is None:
        pytest.skip("no clang other than 19")
    command = [other, "-O2", f"-fpass-plugin={plugin}", "-c", small]
    done = execute(*command, cwd=tmp_path, RANKSCOPE_ENDPOINT=f"file://{tmp_path}/messages")
    assert "the pass plugin needs LLVM 19" in done.stderr
    assert (tmp_path / "small.o").exists()


def test_it_asks_little_of_the_compiler_that_loads_it(plugin):
    assert "LLVM" not in "".join(
        line for line in execute("readelf", "-d", plugin).stdout.splitlines() if "NEEDED" in line
    )
    needed = execute("nm", "-DC", "--undefined-only", plugin).stdout
    assert "typeinfo for llvm" not in needed
