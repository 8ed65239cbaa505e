import collections
import gc
import multiprocessing
import os
import random
import signal
import time

import numpy as np
import pytest

import evenflame as ef
from evenflame.utils import data
from tests.processes import python

Pair = collections.namedtuple("Pair", "x y")


class Computed(data.Dataset):
    def __init__(self, sample, length=8):
        self.sample, self.length = sample, length

    def __getitem__(self, index):
        return self.sample(index)

    def __len__(self):
        return self.length


class Sharded(data.IterableDataset):
    def __iter__(self):
        info = data.get_worker_info()
        return iter(range(7) if info is None else [range(2), range(2, 7)][info.id])


def epoch(loader):
    return [batch.tolist() for batch in loader]


def test_collates_through_containers():
    sample = {"pair": Pair(1, 0.5), "arrays": (np.ones(2, "f4"), np.int16(3)), "name": "a", "flag": True}
    batch = data.default_collate([sample, sample])
    tensors = [batch["pair"].x, batch["pair"].y, *batch["arrays"], batch["flag"]]
    assert [x.dtype for x in tensors] == [ef.int64, ef.float64, ef.float32, ef.int16, ef.bool]
    assert (batch["name"], batch["arrays"][0].shape) == (["a", "a"], (2, 2))
    with pytest.raises(RuntimeError, match="equal size"):
        data.default_collate([[1], [1, 2]])
    with pytest.raises(TypeError, match="NoneType"):
        data.default_collate([None])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batch_size": 2}, [[0, 1], [2, 3], [4]]),
        ({"batch_size": 2, "drop_last": True}, [[0, 1], [2, 3]]),
        ({"batch_size": None, "sampler": [3, 1]}, [3, 1]),
        ({"batch_sampler": [[4], [0, 2]]}, [[4], [0, 2]]),
    ],
)
@pytest.mark.parametrize("workers", [0, 2])
def test_batches(options, expected, workers):
    loader = data.DataLoader(ef.arange(5), num_workers=workers, **options)
    assert (epoch(loader), len(loader)) == (expected, len(expected))


def test_joining_splitting_and_sampling():
    joined = Computed(int, 3) + Computed(lambda index: 10 + index, 4)
    assert (joined[3], joined[-1]) == (10, 13)
    parts = data.random_split(joined, [0.5, 0.5])
    assert [len(part) for part in parts] == [4, 3]
    assert sorted(x for part in parts for x in part) == [0, 1, 2, 10, 11, 12, 13]
    assert set(data.WeightedRandomSampler([0, 1, 0, 2], 200)) == {1, 3}
    assert sorted(data.RandomSampler(range(3), num_samples=6)) == [0, 0, 1, 1, 2, 2]


def test_the_shuffle_depends_on_the_seed_and_not_on_the_workers():
    def two_epochs(**options):
        ef.manual_seed(3)
        slow_start = Computed(lambda index: time.sleep(0.02 * (index == 0)) or index, 20)
        loader = data.DataLoader(slow_start, 3, shuffle=True, **options)
        return epoch(loader), epoch(loader), ef.rand(1).item()

    first, second, _ = alone = two_epochs()
    assert first != second
    assert alone == two_epochs(num_workers=3) == two_epochs(num_workers=2, persistent_workers=True)


def test_workers_draw_distinct_numbers_that_the_seed_repeats():
    def draws(**options):
        noise = Computed(lambda _: np.array([ef.rand(1).item(), random.random(), np.random.rand()]), 4)
        loader = data.DataLoader(noise, num_workers=2, generator=ef.Generator().manual_seed(1), **options)
        return np.ravel(epoch(loader) + epoch(loader)).tolist()

    assert len(set(first := draws())) == 24
    assert first == draws(persistent_workers=True)


def test_streams_interleave_and_restart():
    assert epoch(data.DataLoader(Sharded(), 3)) == [[0, 1, 2], [3, 4, 5], [6]]
    loader = data.DataLoader(Sharded(), 2, num_workers=2, persistent_workers=True)
    next(iter(loader))
    assert epoch(loader) == [[0, 1], [2, 3], [4, 5], [6]]


def test_spawned_workers_send_large_tensors():
    rows = ef.arange(1 << 20).view(4, -1)
    loader = data.DataLoader(rows, 2, num_workers=1, multiprocessing_context="spawn")
    assert ef.equal(ef.cat(list(loader)), rows)


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda: 1 / 0, ZeroDivisionError, r"(?s)worker process 1.*1 / 0"),
        (lambda: os._exit(3), RuntimeError, "exited unexpectedly, with status 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), RuntimeError, "exited unexpectedly, by signal 9"),
    ],
)
def test_a_failing_worker_is_an_error(fault, error, message):
    with pytest.raises(error, match=message):
        epoch(data.DataLoader(Computed(lambda index: fault() if index == 3 else index), num_workers=2))


def test_a_stuck_worker_times_out_and_is_stopped():
    before = multiprocessing.active_children()
    with pytest.raises(RuntimeError, match="timed out"):
        epoch(data.DataLoader(Computed(lambda _: time.sleep(60)), num_workers=1, timeout=0.1))
    assert set(multiprocessing.active_children()) <= set(before)


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 0}, {"num_workers": -1}, {"shuffle": True, "sampler": [0]}, {"persistent_workers": True}],
)
def test_refuses_conflicting_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        data.DataLoader([1], **options)


def test_rows_of_tensors_are_batched_like_any_samples():
    rows = data.Subset(data.TensorDataset(ef.arange(12.0).view(2, 6).T, ef.arange(6)), [5, -2, 0])
    (batch,) = data.DataLoader(rows, 3)
    assert ef.digest(batch) == ef.digest(data.default_collate(list(rows)))
    assert batch[0].is_contiguous()


def test_workers_end_when_their_loader_is_killed():
    program = """
import os, evenflame as ef
batches = iter(ef.utils.data.DataLoader(range(99), num_workers=2))
print(next(batches).item(), flush=True)
os.kill(os.getpid(), 9)
"""
    # The output ends only once every process that holds it has.
    assert python("-c", program, status=-signal.SIGKILL, timeout=60).stdout == "0\n"


class Augmented(ef.utils.data.Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return ef.tensor([index, ef.rand(()).item(), random.random(), np.random.rand()], dtype=ef.float64)


def test_a_seed_for_each_sample_makes_augmentation_independent_of_workers_and_batches():
    def two_epochs(workers, batch_size):
        ef.manual_seed(0)
        random.seed(0)
        options = {"shuffle": True, "num_workers": workers, "seed_per_sample": True}
        loader = ef.utils.data.DataLoader(Augmented(), batch_size, **options)
        return ef.cat([*loader, *loader]), ef.rand(()).item(), random.random()

    samples, *later_draws = two_epochs(0, 4)
    assert len(samples[:, 1:].unique()) == 60
    for workers, batch_size in [(1, 4), (3, 3)]:
        others, *other_draws = two_epochs(workers, batch_size)
        assert ef.equal(samples, others) and later_draws == other_draws


def test_a_dropped_loader_closes_its_descriptors_at_once():
    def first_batch():
        return next(iter(ef.utils.data.DataLoader(range(8), 2, num_workers=2, persistent_workers=True)))

    first_batch()
    gc.collect()
    gc.disable()
    try:
        before = os.listdir("/proc/self/fd")
        first_batch()
        assert len(os.listdir("/proc/self/fd")) == len(before)
    finally:
        gc.enable()
