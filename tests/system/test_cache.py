from tests.processes import output_of

WORK = "print((ef.ones(3) + 1).tolist())"
ANSWER = "[2.0, 2.0, 2.0]"


def test_a_second_process_compiles_nothing(tmp_path):
    assert output_of(WORK, EVENFLAME_CACHE_DIR=tmp_path) == ANSWER
    no_compiler = "from evenflame._codegen import jit\njit.optimized = None\n"
    assert output_of(no_compiler + WORK, EVENFLAME_CACHE_DIR=tmp_path) == ANSWER


def test_damaged_entries_are_replaced(tmp_path):
    output_of(WORK, EVENFLAME_CACHE_DIR=tmp_path)
    whole = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert len(whole) >= 3
    for at, (path, code) in enumerate(whole.items()):
        path.write_bytes([b"", code[: len(code) // 2], code[:100] + b"\xff" * 50 + code[150:]][at % 3])
    assert output_of(WORK, EVENFLAME_CACHE_DIR=tmp_path) == ANSWER
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == whole


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert output_of(WORK, EVENFLAME_CACHE_DIR=tmp_path / "file" / "cache") == ANSWER
