import evenflame as ef
from evenflame._codegen.cache_keys import source_key
from evenflame._codegen.targets import host_target
from tests.processes import output_of
from tests.table import CASES
from tests.targets.calls import calls_of

WORK = "print((ef.ones(3) + 1).tolist())"
ANSWER = "[2.0, 2.0, 2.0]"


def test_a_second_process_compiles_nothing(tmp_path):
    assert output_of(WORK, EVENFLAME_CACHE_DIR=tmp_path) == ANSWER
    no_compiler = "from evenflame._codegen import jit\njit._compile = None\n"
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


def test_kernels_with_one_recipe_have_one_source():
    sources = {}
    for case in CASES[::5]:
        for call in calls_of(case.name, lambda case=case: case.outputs_and_gradients(ef, case.tensors(ef))):
            for code in {launch.call.code for launch in call.plan(host_target()).launches}:
                sources.setdefault(source_key(code, host_target()), set()).add(code)
    unnamed = sources.pop(None, ())
    assert len(sources) > 5 * len(unnamed)
    for codes in sources.values():
        assert len(codes) == 1 or len({code.source(host_target()) for code in codes}) == 1
