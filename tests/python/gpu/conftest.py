import pytest


@pytest.fixture(autouse=True)
def doubles(build_dir):
    """The folder of the CUDA and NCCL doubles."""
    if "CUDAToolkit_BIN_DIR:PATH=/" not in (build_dir / "CMakeCache.txt").read_text():
        pytest.skip("built without the CUDA Toolkit")
    return build_dir / "lib/doubles"
