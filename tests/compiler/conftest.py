import pytest

import evenflame as ef
from evenflame._core.shortcuts import shortcuts


@pytest.fixture(autouse=True, scope="session")
def generated_entries():
    """Otherwise it would depend on the tests before whether generated code logs a call."""
    shortcuts.start()


@pytest.fixture
def inference():
    with ef.no_grad():
        yield
