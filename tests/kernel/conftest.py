import os
from importlib import import_module

import pytest

from anybatch._kernel import python


@pytest.fixture(scope="session")
def native():
    """The C kernel, whichever one the library selected."""
    try:
        native = import_module("anybatch._kernel.native")
    except ImportError as error:
        if os.environ.get("ANYBATCH_REQUIRE_KERNEL") == "1":
            raise
        pytest.skip(f"the C kernel is not built: {error}")
    native.stream_as_amd(False)  # so that outputs of a few MiB are streamed, on any processor
    return native


@pytest.fixture(scope="session", params=["python", "native"])
def kernel(request):
    return python if request.param == "python" else request.getfixturevalue("native")
