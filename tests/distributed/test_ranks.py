import functools
import os

import pytest

from tests.distributed.jobs import assert_checks_pass, lines_from


def test_collectives():
    assert_checks_pass(3, "collectives")


def test_what_else_programs_import():
    assert_checks_pass(3, "extras")


def test_a_message_over_two_gibibytes():
    assert_checks_pass(2, "huge")


@pytest.mark.parametrize("ranks", [3, 4])
def test_dtensors(ranks):
    assert_checks_pass(ranks, "tensors")


@pytest.mark.parametrize(("ranks", "mesh", "rows"), [(2, "2", "0/2"), (3, "3", "1/12"), (4, "2x2", "7/12")])
def test_the_operator_table_gives_the_one_process_bits(ranks, mesh, rows):
    """Each rank traces every kernel again, so each mesh takes a sample of its own unless WHOLE_TABLE is set."""
    *failures, last = lines_from(ranks, "table", mesh, "0/1" if os.environ.get("WHOLE_TABLE") else rows)
    assert not failures, "\n".join(failures)
    assert int(last.split()[0]) > 30


@functools.cache
def training_report(ranks, *checks):
    *report, last = lines_from(ranks, "training", "sharding_the_batch", *checks)
    assert last == "done" and len(report) == 5 + len(checks)
    return report[:4]


@pytest.mark.parametrize(
    ("ranks", "checks"),
    [
        (2, ["compiling", "holds_only_shards", "share_messages"]),
        (3, ["fully_shard_changes", "tensor_parallelism", "local_batches", "replicas"]),
        (4, ["two_dimensional"]),
    ],
)
def test_training_ends_with_the_one_process_digests(ranks, checks):
    assert training_report(ranks, *checks) == training_report(1)


def test_each_rank_updates_its_share(tmp_path):
    *passed, last = lines_from(3, "updates", tmp_path)
    assert passed and last == "done"


def test_a_run_resumes_on_other_ranks_and_placements(tmp_path):
    lines_from(3, "resume", tmp_path / "broken", "sharded", 1)
    resumed = lines_from(2, "resume", tmp_path / "broken", "split", 2)
    assert resumed == lines_from(1, "resume", tmp_path / "unbroken", "plain", 3)
    assert len(list((tmp_path / "broken").iterdir())) == 3
