import gc
import logging
import os

import pytest

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
gc.set_threshold(50_000, 20, 100)  # as the program does
pytest.register_assert_rewrite("support")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PPC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def internal_errors_fail():
    """Gives the handler, for a test of that very thing to remove."""
    from support import FailOnInternalError

    handler = FailOnInternalError()
    logging.getLogger("ppc").addHandler(handler)
    yield handler
    logging.getLogger("ppc").removeHandler(handler)
