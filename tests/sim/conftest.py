from contextlib import ExitStack

import pytest

import pydrv
from tests.sim.bare import Bare


@pytest.fixture
def bare():
    """A driver that has yet to touch its 82599."""
    driver = Bare()
    with driver.device:
        yield driver


@pytest.fixture
def open_port():
    with ExitStack() as ports:
        yield lambda spec="sim:82599", **options: ports.enter_context(pydrv.open(spec, **options))
