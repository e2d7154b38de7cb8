"""Reaching a cluster, with and without TLS, and what is said when that fails."""

import json
import socket
import subprocess
import sys
from contextlib import closing

import dask.config
import pytest

from rankscope.analysis.why import diagnose
from rankscope.engine.cluster import open_run_on
from rankscope.errors import RankscopeError
from support.cluster import Cluster
from support.runs import write_run
from why.why_scenes import lockstep, rank_two_by


@pytest.fixture
def refusal(cli, impatient):
    def run(address, folder="run"):
        with impatient():
            status, out, err = cli("why", folder, "--cluster", address)
        assert (status, out) == (2, "")
        return " ".join(err.split())

    return run


@pytest.mark.parametrize("address", ["", "head", "tcp://head", "8786", "scheduler.json"])
def test_what_is_no_address(refusal, address):
    assert f"--cluster {address!r} is neither a scheduler's address" in refusal(address)


def test_a_file_that_is_not_a_schedulers(refusal, tmp_path):
    (tmp_path / "notes").write_text("[]")
    assert "notes: is not a Dask scheduler file" in refusal(tmp_path / "notes")


def test_nothing_listens(refusal):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        assert f"--cluster {address}: cannot connect to a Dask scheduler" in refusal(address)


def test_without_the_extra_only_the_flag_is_refused(out):
    write_run(out)
    program = f"""
import sys
sys.modules["dask"] = sys.modules["distributed"] = None
from rankscope.cli.main import main
assert main(["why", {str(out)!r}]) == 0
sys.exit(main(["why", {str(out)!r}, "--cluster", "tcp://127.0.0.1:0"]))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 2, result.stderr
    assert "--cluster needs Dask: pip install 'rankscope[cluster]'" in result.stderr


def certificate(path):
    """It is its own authority."""
    key, public = path.with_suffix(".key"), path.with_suffix(".pem")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=dask"
    subprocess.run([*command.split(), "-keyout", key, "-out", public], check=True)
    return str(public), str(key)


def test_a_cluster_with_tls_from_its_start_to_its_end(cli, refusal, impatient, tmp_path, out):
    write_run(out, **lockstep(late=rank_two_by(50)))
    (public, key), stranger = certificate(tmp_path / "ours"), certificate(tmp_path / "other")
    env = {"REQUIRE_ENCRYPTION": "True", "TLS__CA_FILE": public}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        env |= {f"TLS__{role}__CERT": public, f"TLS__{role}__KEY": key}
    env = {f"DASK_DISTRIBUTED__COMM__{name}": value for name, value in env.items()}
    settings = {"require-encryption": True, "tls.ca-file": public}
    settings = {f"distributed.comm.{name}": value for name, value in settings.items()}

    def identity(public, key):
        client = {"distributed.comm.tls.client": {"cert": public, "key": key}}
        return dask.config.set(settings | client)

    with closing(Cluster(tmp_path, env, "tls")) as cluster:
        address = cluster.address
        assert address.startswith("tls://")
        assert "cannot connect" in refusal(address, out)
        with identity(*stranger):
            assert "cannot connect" in refusal(address, out)
        with identity(public, key):
            assert f"no workers; start some with `dask worker {address}`" in refusal(address, out)
            cluster.wait_for(cluster.worker(tmp_path / "disk"))
            status, printed, _ = cli("why", out, "--json", "--cluster", address)
            assert (status, printed) == cli("why", out, "--json")[:2]
            assert json.loads(printed)["verdict"] == "slow"
            with impatient(), open_run_on(address, [out]) as run:
                cluster.scheduler.kill()
                with pytest.raises(RankscopeError, match=f"scheduler {address} was lost"):
                    diagnose(run)
