import pytest

from cnnlab.ops.kernels import host


@pytest.fixture(
    scope="module", params=host.supported() or [None], ids=lambda each: each.cpu if each else "lax"
)
def target(request):
    """Runs a test with the code for each instruction set that this processor has."""
    with host.using(request.param):
        yield request.param
