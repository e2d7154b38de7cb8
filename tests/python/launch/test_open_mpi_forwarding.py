"""A real mpirun starts a rank "on another node": here, but with an empty environment."""

import shutil

import pytest

KEY = "ab" * 32


@pytest.fixture
def remote_rank(install, cli, out, tmp_path, monkeypatch):
    """Gives the rank's environment, and what `run` printed."""
    install()
    if not shutil.which("ompi_info"):
        pytest.skip("Open MPI is not installed")
    agent = tmp_path / "agent"
    agent.write_text(
        f'#!/bin/sh\necho "$*" > {tmp_path}/ssh-line\nshift\nexec env -i PATH="$PATH" sh -c "$*"\n'
    )
    agent.chmod(0o755)
    for name, value in {"RANKSCOPE_KEY": KEY, "MINE": "mine", "HOME": tmp_path}.items():
        monkeypatch.setenv(name, str(value))

    def run(*flags):
        ours = ["--out", out, "--capture", "torch", "--listen", "127.0.0.1:0"]
        mpirun = ["mpirun", "--allow-run-as-root", "--mca", "plm_rsh_agent", agent]
        mpirun += ["--mca", "oob_tcp_if_include", "lo", "-H", "127.0.0.2", "-n", "1", *flags]
        job = ["sh", "-c", f"env > {tmp_path}/seen"]
        status, _, errors = cli("run", *ours, "--advertise", "127.0.0.1", "--", *mpirun, *job)
        assert status == 0
        assert KEY not in (tmp_path / "ssh-line").read_text()
        lines = (tmp_path / "seen").read_text().splitlines()
        return dict(line.partition("=")[::2] for line in lines), errors

    return run


@pytest.mark.parametrize("own", ["flag", "variable", "-x MINE", "mca_base_env_list = MINE"])
def test_our_variables_arrive_beside_the_users(remote_rank, tmp_path, monkeypatch, own):
    if own == "variable":
        monkeypatch.setenv("OMPI_MCA_mca_base_env_list", "MINE")
    elif own != "flag":
        (tmp_path / ".openmpi").mkdir()
        (tmp_path / ".openmpi/mca-params.conf").write_text(f"{own}\n")
    seen, errors = remote_rank(*(["-x", "MINE"] if own == "flag" else []))
    assert (seen["MINE"], seen["RANKSCOPE_KEY"]) == ("mine", KEY)
    assert {"RANKSCOPE_ENDPOINT", "RANKSCOPE_SPOOL", "RANKSCOPE_LIBRARY", "PYTHONPATH"} < set(seen)
    assert "must be told" not in errors


def test_a_list_on_the_command_line_is_left_alone_with_a_warning(remote_rank):
    seen, errors = remote_rank("--mca", "mca_base_env_list", "MINE;RANKSCOPE_KEY")
    assert seen["MINE"] == "mine" and "PYTHONPATH" not in seen
    [warning] = [line for line in errors.splitlines() if "must be told" in line]
    assert "PYTHONPATH, RANKSCOPE_" in warning and "RANKSCOPE_KEY" not in warning


def test_a_value_that_open_mpi_would_mangle_is_named(remote_rank, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/a=b")
    seen, errors = remote_rank()
    assert "b" not in seen.values() and "RANKSCOPE_ENDPOINT" in seen
    assert "other nodes: PYTHONPATH\n" in errors
