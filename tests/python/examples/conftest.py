import pytest


@pytest.fixture
def on_doubles(build_dir):
    """The variables that put a program on the doubles of the driver, the runtime and NCCL."""
    if not (build_dir / "bin/example_nccl").exists():
        pytest.skip("built without CUDA and NCCL")
    doubles = build_dir / "lib/doubles"
    assert (doubles / "libnccl.so.2").exists(), "the doubles are not built: run tests/run"
    return {"LD_LIBRARY_PATH": str(doubles)}
