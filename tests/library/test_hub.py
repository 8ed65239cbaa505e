import hashlib

import pytest

import evenflame as ef


def test_weights_are_fetched_once_and_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    ef.save({"weight": ef.arange(3)}, wrong := tmp_path / "weights-0123abcd.pth")
    with pytest.raises(RuntimeError, match="invalid hash"):
        ef.hub.load_state_dict_from_url(wrong.as_uri(), check_hash=True)
    assert not list((tmp_path / "hub" / "checkpoints").iterdir())

    right = wrong.rename(tmp_path / f"weights-{hashlib.sha256(wrong.read_bytes()).hexdigest()[:8]}.pth")
    for _ in range(2):
        assert ef.hub.load_state_dict_from_url(right.as_uri(), check_hash=True)["weight"].tolist() == [0, 1, 2]
        right.unlink(missing_ok=True)
