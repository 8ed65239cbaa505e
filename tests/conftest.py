import contextlib
import os
import random
import sys

import numpy as np
import pytest
from hypothesis import settings

import evenflame as ef
from evenflame._codegen import program
from evenflame._core import execution

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--peers", action="store_true", help="also run the tests that need PyTorch and other peers")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--peers"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("peers")])
        items[:] = [item for item in items if not item.get_closest_marker("peers")]


def seed_generators():
    """Both frameworks start from a random seed. `TEST_SEED=1` tries other draws, to find a tolerance that is tight."""
    seed = int(os.environ.get("TEST_SEED", 0))
    random.seed(seed)
    np.random.seed(seed)
    ef.manual_seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def pytest_collectstart():
    seed_generators()


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef):
    # Whichever test comes first in a worker sets up a shared fixture, and its draws must not depend on that.
    if fixturedef.scope != "function":
        seed_generators()


@pytest.fixture(autouse=True)
def seeded_generators():
    seed_generators()


@pytest.fixture(scope="session")
def torch():
    """PyTorch, for a test marked `peers`."""
    import torch

    torch.set_num_threads(1)
    return torch


@pytest.fixture
def threads(monkeypatch):
    """`with threads(3):` shares even the smallest launch among that many threads."""

    @contextlib.contextmanager
    def using(count):
        before = ef.get_num_threads()
        with monkeypatch.context() as patch:
            patch.setattr(program, "_CYCLES_WORTH_A_THREAD", 1e-9)
            execution.runners.clear()
            ef.set_num_threads(count)
            try:
                yield
            finally:
                ef.set_num_threads(before)
                execution.runners.clear()

    return using
