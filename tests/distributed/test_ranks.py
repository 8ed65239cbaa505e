import os

import pytest

from tests.distributed.jobs import assert_checks_pass, lines_from


def test_collectives():
    assert_checks_pass(3, "collectives")


def test_a_message_over_two_gibibytes():
    assert_checks_pass(2, "huge")


@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_dtensors(ranks):
    assert_checks_pass(ranks, "tensors")


@pytest.mark.parametrize(("ranks", "mesh", "rows"), [(2, "2", "0/1"), (3, "3", "0/12"), (4, "2x2", "6/12")])
def test_the_operator_table_gives_the_one_process_bits(ranks, mesh, rows):
    """Each rank traces every kernel again, so larger meshes take a sample unless WHOLE_TABLE is set."""
    *failures, last = lines_from(ranks, "table", mesh, "0/1" if os.environ.get("WHOLE_TABLE") else rows)
    assert not failures, "\n".join(failures)
    assert int(last.split()[0]) > 30


def test_training_ends_with_one_digest_on_any_number_of_ranks():
    alone = lines_from(1, "training")
    assert alone[-1] == "done"
    for ranks in (2, 3, 4):
        assert lines_from(ranks, "training") == alone


def test_a_run_resumes_on_other_ranks_and_placements(tmp_path):
    lines_from(3, "resume", tmp_path / "broken", "sharded", 1)
    lines_from(2, "resume", tmp_path / "broken", "split", 1)
    resumed = lines_from(2, "resume", tmp_path / "broken", "sharded", 1)
    assert resumed == lines_from(1, "resume", tmp_path / "unbroken", "plain", 3)
    assert len(list((tmp_path / "broken").iterdir())) == 3
