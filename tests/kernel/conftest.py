import pytest

from tests.network import Namespace


@pytest.fixture
def namespace():
    """The test runs inside it, beside a veth pair `near` and `far` with up to four queues."""
    with Namespace() as namespace, namespace.entered():
        namespace.veth("near", "far", options="numrxqueues 4 numtxqueues 4")
        yield namespace
