import os
from pathlib import Path

import gnnc
import pytest
import torch

DATA = Path(os.environ.get("GNNC_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if "gpu" in item.keywords:
                item.add_marker(pytest.mark.skip(reason="there is no CUDA device"))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["GNNC_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _no_fault_is_left_posted():
    """It would be raised in whichever test came next."""
    yield
    gnnc.check()


@pytest.fixture(params=["cpu", "simt", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    return request.param


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def lasting_ranks():
    """Ends the processes that a module's tests have shared."""
    from distributed_support import close_all

    yield
    close_all()


@pytest.fixture
def cora():
    path = DATA / "cora.npz"
    if not path.exists():
        pytest.skip(f"{path} is absent; GNNC_TEST_DATA names another folder")
    return path
