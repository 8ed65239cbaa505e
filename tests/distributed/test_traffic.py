import functools

import pytest

from benchmarks import traffic_formulas as formulas
from tests.distributed.jobs import ROOT, assert_checks_pass

WIDTH, MIB = 1024, 1 << 20
PREDICTIONS = {
    "an all-reduce, as in `DistributedDataParallel`": lambda n: formulas.all_reduce(n, 4 * MIB),
    **{
        f"`shard_batch`, {rows} rows a machine": functools.partial(formulas.shard_batch, rows=rows, width=WIDTH)
        for rows in (4096, 512, 64)
    },
    "`fully_shard`, 4096 rows a machine": lambda n: formulas.fully_shard(n, 4096, WIDTH),
    "Colwise and Rowwise, 1024 rows in all": lambda n: formulas.tensor_parallel(n, 1024, WIDTH, 4 * WIDTH),
    "the same by two all-reduces, which is not exact": lambda n: 2 * formulas.all_reduce(n, 4 * MIB),
}


@pytest.mark.parametrize("ranks", [2, 4])
def test_counted_bytes_follow_the_formulas(ranks):
    assert_checks_pass(ranks, "traffic")


def test_the_manual_predicts_what_the_formulas_do():
    page = (ROOT / "docs" / "distributed.md").read_text()
    for name, predict in PREDICTIONS.items():
        assert f"| {name} | {float(predict(8) / MIB):.1f} | {float(predict(64) / MIB):.1f} |" in page
