import pytest

from clients import HUB, Sdk


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def asynchronous(request):
    return request.param


@pytest.fixture
def partitions():
    """The size of the hub behind `sdk`. A test overrides it with `parametrize`."""
    return 1


@pytest.fixture
def sdk(namespace, asynchronous, partitions):
    namespace.create_hub(HUB, partitions, groups=["audit"])
    with Sdk(namespace.connection_string, asynchronous) as clients:
        yield clients
