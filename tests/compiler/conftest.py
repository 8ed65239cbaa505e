import pytest

import evenflame as ef


@pytest.fixture(autouse=True)
def seeded():
    ef.manual_seed(0)


@pytest.fixture
def inference():
    with ef.no_grad():
        yield
