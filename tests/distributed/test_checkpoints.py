"""What one process can show. `test_ranks` has the rest."""

import collections
import copy
import importlib
import os
import pickle
import random
import shutil
import subprocess
import sys
import threading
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


Best = collections.namedtuple("Best", "weights loss")


def sequences():
    return {"best": (ef.ones(2), 0.25), "history": [ef.ones(1), [ef.zeros(1), "a"], {"k": (1, 2)}], "none": []}


def described(x):
    if isinstance(x, dict):
        return {key: described(item) for key, item in x.items()}
    if isinstance(x, (list, tuple)):
        return type(x), *map(described, x)
    return (str(x.dtype).partition(".")[2], *x.shape, x.tolist()) if hasattr(x, "dtype") else x


def test_sequences_come_back_whole_and_as_they_were(tmp_path):
    dcp.save(sequences(), checkpoint_id=tmp_path)
    expected = described(sequences())
    assert described(loaded(tmp_path)) == described(loaded(FIXTURE.with_name("distributed-v2"))) == expected
    assert described(loaded(tmp_path, {"best": None, "history": [], "none": [5]})) == expected
    state = loaded(tmp_path, {"best": Best(weights := ef.zeros(2), 9.0), "history": (history := [ef.zeros(1)])})
    assert state["best"].loss == 0.25 and state["best"].weights is weights and weights.all()
    assert state["history"] is history and described(history) == expected["history"]
    with pytest.raises(dcp.CheckpointException, match=r"Missing key.*best\.2"):
        loaded(tmp_path, {"best": (ef.zeros(2), 0.0, ef.zeros(1))})


def test_a_partial_load_keeps_what_was_not_saved(tmp_path):
    dcp.save({"a": 1}, checkpoint_id=tmp_path, planner=dcp.DefaultSavePlanner())
    dcp.load(state := {"a": 0, "b": 2}, checkpoint_id=tmp_path, planner=dcp.DefaultLoadPlanner(allow_partial_load=True))
    assert state == {"a": 1, "b": 2}


def test_async_save_returns_before_writing_and_keeps_the_state_of_that_moment(tmp_path, monkeypatch):
    def save_when_allowed(x, file, save=serialization.save):
        assert not isinstance(file, Path) or allowed.wait(60)
        save(x, file)

    allowed, state = threading.Event(), {"x": ef.ones(3), "losses": [1.0]}
    monkeypatch.setattr(serialization, "save", save_when_allowed)
    future = dcp.async_save(state, checkpoint_id=tmp_path)
    state["x"].zero_(), state["losses"].append(2.0)
    assert not future.done()
    allowed.set()
    assert described(loaded(tmp_path)) == described({"x": ef.ones(3), "losses": [1.0]}) and future.done()
    with pytest.raises(dcp.CheckpointException, match="FileExistsError"):
        dcp.async_save(state, checkpoint_id=tmp_path / "index.pt").result()


PYTORCH_PROGRAM = """
import sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
folder, rank = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
mesh, whole = init_device_mesh("cpu", (2,)), torch.arange(15.0).view(5, 3)
state = {f"cut{dim}": distribute_tensor(whole, mesh, [Shard(dim)]) for dim in range(2)}
dcp.save(state | {"one": distribute_tensor(whole[:1], mesh, [Shard(0)])}, checkpoint_id=f"{folder}/saved")
"""


@pytest.mark.peers
def test_pytorchs_shards_load(torch, tmp_path):
    command, variables = [sys.executable, "-c", PYTORCH_PROGRAM, tmp_path], os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([*command, rank], env=variables) for rank in "01"]
    assert [rank.wait(600) for rank in ranks] == [0, 0]
    whole = ef.arange(15.0).view(5, 3)
    assert described(loaded(tmp_path / "saved")) == described({"cut0": whole, "cut1": whole, "one": whole[:1]})


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_pytorchs_folder_loads_without_running_its_code(torch, tmp_path):
    def build(t):
        model = t.nn.Linear(3, 2)
        return {"model": model, "optimizer": t.optim.Adam(model.parameters())}

    theirs, ours = build(torch), build(ef)
    theirs["model"](torch.ones(3)).sum().backward()
    theirs["optimizer"].step()
    data = {"best": (torch.ones(2), 0.25), "list": [torch.ones(0, 2), 3, torch.full([3], 1.25).bfloat16()], "no": None}
    save = importlib.import_module("torch.distributed.checkpoint").save
    save(theirs | {"data": data, "empty": {}, "object": Path()}, checkpoint_id=tmp_path)
    state = loaded(tmp_path, ours | {"data": {}, "empty": {}})
    assert described(state["data"]) == described(data)
    for name in ours:
        assert described(ours[name].state_dict()) == described(theirs[name].state_dict())
    with pytest.raises(dcp.CheckpointException, match="could run code"):
        loaded(tmp_path, {"object": None})
    (shards,) = tmp_path.glob("*.distcp")
    shards.write_bytes(shards.read_bytes().replace(b"\xa0\x3f" * 3, bytes(6)))
    with pytest.raises(dcp.CheckpointException, match="damaged"):
        loaded(tmp_path, {"data": {}})
    (tmp_path / ".metadata").write_bytes(pickle.dumps(print))
    with pytest.raises(dcp.CheckpointException, match="could run code"):
        loaded(tmp_path)
