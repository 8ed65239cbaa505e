"""What one process can show. `test_ranks` has the rest."""

import copy
import random
import shutil
from pathlib import Path

import pytest

import evenflame as ef
import evenflame.distributed.checkpoint as dcp
from evenflame import serialization
from evenflame.distributed.checkpoint.state_dict import get_optimizer_state_dict
from tests.mutation import mutate

FIXTURE = Path(__file__).parents[1] / "fixtures" / "distributed-v1"


def loaded(folder, state=None):
    dcp.load(state := {} if state is None else state, checkpoint_id=folder)
    return state


def test_version_1_from_three_ranks_still_opens():
    state = loaded(FIXTURE)
    assert state["model"]["weight"].tolist() == ef.arange(10.0).view(5, 2).tolist() and state["step"] == 7


def test_new_optimizers_and_modules_are_filled(tmp_path):
    def build():
        model = ef.nn.Linear(3, 2)
        return {"model": model, "optimizer": ef.optim.Adam(model.parameters())}

    state = build()
    state["model"](ef.ones(3)).sum().backward()
    state["optimizer"].step()
    dcp.async_save(state, storage_writer=dcp.FileSystemWriter(tmp_path)).result()
    assert ef.digest(loaded(tmp_path, build())) == ef.digest(state)


def test_asking_a_new_optimizer_for_its_state_changes_nothing():
    model = ef.nn.Linear(3, 2)
    optimizer = ef.optim.Adam(model.parameters(), weight_decay=0.5)
    before = ef.digest([model, optimizer])
    state = get_optimizer_state_dict(model, optimizer)["state"]["weight"]
    assert ef.digest([model, optimizer]) == before and model.weight.grad is None
    assert state["step"] == 0 and not state["exp_avg"].any()


@pytest.mark.parametrize("failing", ["shards", "index"])
def test_a_failed_save_leaves_the_old_checkpoint(tmp_path, monkeypatch, failing):
    def save_unless_failing(x, file, save=serialization.save):
        if isinstance(file, Path) and file.name.startswith(failing):
            raise OSError("the disk is full")
        save(x, file)

    dcp.save({"x": ef.ones(3)}, checkpoint_id=tmp_path)
    with monkeypatch.context() as patch, pytest.raises(dcp.CheckpointException, match=r"rank 0.*disk is full"):
        patch.setattr(serialization, "save", save_unless_failing)
        dcp.save({"x": ef.zeros(3)}, checkpoint_id=tmp_path)
    assert loaded(tmp_path)["x"].tolist() == [1, 1, 1]


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    with pytest.raises(dcp.CheckpointException, match="Path"):
        dcp.save({"x": Path()}, checkpoint_id=tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_bad_load_changes_nothing(tmp_path):
    dcp.save({"a": ef.ones(2), "b": ef.full([3], 1.25)}, checkpoint_id=tmp_path)

    def assert_refused(message, folder=tmp_path, **others):
        with pytest.raises(dcp.CheckpointException, match=message):
            loaded(folder, state := {"a": ef.zeros(2), **others})
        assert not state["a"].any()

    assert_refused("no finished checkpoint", tmp_path / "other")
    assert_refused("Missing key.*: c", c=ef.zeros(1))
    assert_refused("Size mismatch for b", b=ef.zeros(4))
    (shards,) = tmp_path.glob("shards-*")
    shards.write_bytes(shards.read_bytes().replace(ef.full([3], 1.25).numpy().tobytes(), bytes(12)))
    assert_refused("damaged", b=ef.zeros(3))


def test_a_mutated_checkpoint_gives_the_saved_tensors_or_is_refused(tmp_path):
    folder, chooser, refused = shutil.copytree(FIXTURE, tmp_path / "copy"), random.Random(0), 0
    files, index = {path: path.read_bytes() for path in sorted(folder.iterdir())}, ef.load(folder / "index.pt")
    for trial in range(400):
        path = chooser.choice(list(files)) if trial % 2 else folder / "index.pt"
        if trial % 2:
            at = chooser.randrange(len(data := files[path]))
            path.write_bytes(data[:at] + chooser.randbytes(chooser.choice([0, 1, 1, 1])) + data[at + 1 :])
        else:
            mutate(changed := copy.deepcopy(index), chooser)
            ef.save(changed, path)
        weight = ef.zeros(5, 2)
        try:
            loaded(folder, {"model": {"weight": weight}, "step": 0})
        except dcp.CheckpointException:
            refused += 1
            assert not weight.any()
        else:
            assert weight.flatten().tolist() == list(range(10))
        path.write_bytes(files[path])
    assert 100 < refused < 400


def test_shards_that_overlap_are_refused(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "copy")
    first, second, _ = (index := ef.load(folder / "index.pt"))["entries"]["model.weight"]["shards"]
    second["origin"] = first["origin"]
    ef.save(index, folder / "index.pt")
    with pytest.raises(dcp.CheckpointException, match="do not make up the whole"):
        loaded(folder)


def test_a_state_that_is_nested_too_deep_is_not_saved(tmp_path):
    state = {"x": 1}
    for _ in range(100):
        state = {"x": state}
    with pytest.raises(dcp.CheckpointException, match="more than 100 deep"):
        dcp.save(state, checkpoint_id=tmp_path)
