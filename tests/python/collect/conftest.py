import subprocess

import pytest


@pytest.fixture
def namespace(processes):
    """Makes namespaces of the test's own, as in `namespace("--net")`, and gives a holder's pid."""

    def make(*kinds, prefix=("unshare", "--user", "--map-root-user")):
        try:
            subprocess.run([*prefix, *kinds, "true"], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("namespaces are not allowed here")
        holder = processes.start([*prefix, *kinds, "sh", "-c", "echo ready; exec cat"])
        assert holder.read_line() == "ready"
        return holder.popen.pid

    return make
