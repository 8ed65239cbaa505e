"""Other people's libraries, in the environment that `make test-libraries` links and fills."""

import importlib.metadata

import pytest

if not any(x.version.endswith("+evenflame") for x in importlib.metadata.distributions(name="torch")):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def seeded_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
