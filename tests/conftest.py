import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:  # PyTorch's idle threads would spin on the other's core.
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's compile cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TERRACE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_addoption(parser):
    parser.addoption("--guard-pages", action="store_true", help="put one around every buffer")
    parser.addoption("--guarded", action="append", default=[], help="the same, under this path")
    parser.addoption("--real-gpu", action="store_true", help="run kernels on it, unemulated")
    parser.addoption("--gpu-seeds", type=int, default=6, help="how many random GPU kernels")


@pytest.fixture(params=[pytest.param("sm_80", marks=pytest.mark.slow), "sm_90"])
def gpu(request):
    """Options for each family of GPUs. A real one runs the other's kernels from their PTX.

    Most other tests are for sm_80, so here that can wait for the slow ones.
    """
    return {
        "target": f"cuda:{request.param}",
        "emulate": not request.config.getoption("--real-gpu"),
    }


@pytest.fixture(scope="module", autouse=True)
def optional_guard_pages(request):
    paths = (Path(path).resolve() for path in request.config.getoption("--guarded"))
    if not (
        request.config.getoption("--guard-pages") or any(map(request.path.is_relative_to, paths))
    ):
        yield
        return
    from support.guard_pages import guard_pages

    with guard_pages():
        yield
