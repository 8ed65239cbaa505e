import importlib

import pytest

import evenflame as ef
from evenflame.utils.data.datapipes.iter import FileLister, IterableWrapper


def is_odd(x):
    return x % 2 == 1


def pipelines(t):
    streams, tables = (importlib.import_module(f"{t.__name__}.utils.data.datapipes.{x}") for x in ("iter", "map"))
    numbers, table = streams.IterableWrapper(range(10)), tables.SequenceWrapper(list(range(5)))
    even, odd = numbers.demux(2, is_odd)
    left, right = numbers.fork(2)
    pipes = [
        numbers.map(str).batch(4),
        numbers.filter(is_odd).batch(2, drop_last=True).unbatch(),
        odd.mux(even),
        left.zip(right.map(float)).map(str, input_col=1, output_col=-1),
        numbers.groupby(is_odd, group_size=3, buffer_size=5),
        numbers.concat(streams.IterableWrapper("ab")),
        table.map(abs).concat(table).batch(3),
    ]
    return [list(pipe) for pipe in pipes]


@pytest.mark.peers
def test_pipelines_match_pytorch(torch):
    assert pipelines(ef) == pipelines(torch)


def test_workers_share_one_shuffle_and_each_item_comes_once():
    pipe = IterableWrapper(range(40)).shuffle().sharding_filter()
    loader = ef.utils.data.DataLoader(pipe, batch_size=5, num_workers=2)
    first, second = (ef.cat(list(loader)).tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(40)) and first != second
    assert ef.cat(list(ef.utils.data.DataLoader(pipe, batch_size=5, shuffle=False))).tolist() == list(range(40))


def test_files_are_listed_opened_and_read(tmp_path):
    for name in ("a.txt", "b.txt", "c.bin"):
        (tmp_path / name).write_text(name)
    assert [text for _, text in FileLister(str(tmp_path), "*.txt").open_files().read_from_stream()] == [
        "a.txt",
        "b.txt",
    ]
