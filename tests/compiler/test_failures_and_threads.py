"""A failed call leaves what eager mode leaves, other threads see deferred writes, and guards keep nothing alive."""

import gc
import threading
import weakref

import pytest

import evenflame as ef
from evenflame import nn
from tests.compiler.models import bits, mlp
from tests.processes import output_of

pytestmark = pytest.mark.usefixtures("inference")

WARM = 6


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows, self.before, self.after = nn.Buffer(ef.randn(5, 3)), nn.Buffer(ef.ones(3)), nn.Buffer(ef.ones(3))

    def forward(self, index, is_computed):
        self.before.mul_(2)
        found = self.rows[index + 0 if is_computed else index]
        self.after.add_(found.sum(0))
        self.rows.index_copy_(0, index, found + self.after)
        return found


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("is_computed", [False, True])
@pytest.mark.parametrize("calls_before", [0, WARM])
def test_a_bad_index_leaves_the_buffers_as_eager_mode_does(static, is_computed, calls_before):
    states = []
    for compiles in (False, True):
        ef.manual_seed(0)
        model = Stateful()
        run = ef.compile(model, static=static) if compiles else model
        for _ in range(calls_before):
            run(ef.tensor([0, 3]), is_computed)
        with pytest.raises(IndexError):
            run(ef.tensor([1, 5]), is_computed)
        states.append(bits([model.state_dict(), run(ef.tensor([2, 4]), is_computed)]))
    assert states[0] == states[1]


@pytest.mark.parametrize("builds_first", [False, True])
def test_a_table_that_a_failed_call_built_has_its_values(builds_first):
    tables, rows = {}, ef.ones(4)

    @ef.compile
    def look_up(index):
        found = None if builds_first else rows[index + 0]
        if not tables:
            tables["squares"] = ef.arange(4.0) ** 2
        return tables["squares"][index + 0], found

    with pytest.raises(IndexError):
        look_up(ef.tensor([9]))
    assert look_up(ef.tensor([3]))[0].item() == 9


def in_another_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def test_another_thread_sees_a_write_and_does_not_overtake_a_read():
    @ef.compile
    def function(x, y):
        x.add_(1)
        read = y * 2
        seen = in_another_thread(lambda: (x + 0).tolist())
        read_later = y * 3
        in_another_thread(y.zero_)
        return seen, read, read_later

    seen, *reads = function(ef.zeros(2), ef.ones(2))
    assert [seen, *(x.tolist() for x in reads)] == [[1, 1], [2, 2], [3, 3]]


@pytest.mark.parametrize("static", [False, True])
def test_a_compiled_function_does_not_keep_the_models_that_it_was_given(static):
    compiled, model = ef.compile(lambda model, x: model(x), static=static), mlp()
    for _ in range(WARM):
        compiled(model, ef.ones(2, 6))
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_a_custom_operator_sees_its_closure_change():
    program = """
        import evenflame.compat
        evenflame.compat.install()
        import torch
        scale = [2]

        @torch.library.custom_op("tests::scaled", mutates_args=())
        def scaled(x: torch.Tensor) -> torch.Tensor:
            return x * scale[0]

        compiled = ef.compile(lambda x: scaled(x) + 1)
        print({compiled(ef.ones(1)).item() for _ in range(8)})
        scale[0] = 5
        print(compiled(ef.ones(1)).item())
    """
    assert output_of(program).split() == ["{3.0}", "6.0"]


def test_weights_from_a_mapped_file_are_constants_and_stay_live(tmp_path):
    model, x = nn.Linear(128, 128), ef.randn(20, 128)
    ef.save(model.state_dict(), tmp_path / "weights.pt")
    expected = bits(model(x))
    model.load_state_dict(ef.load(tmp_path / "weights.pt", mmap=True), assign=True)
    compiled = ef.compile(model)
    assert all(bits(compiled(x)) == expected for _ in range(WARM))
    assert ef.compiler.explain(compiled, x).packed and not model.weight._storage.escaped
    for change in (lambda: model.weight[64].add_(1), lambda: model.weight.detach().numpy()[70].fill(1)):
        change()
        changed = model.weight.clone()
        assert bits(compiled(x)) == bits(model(x)) != expected
        assert ef.equal(model.weight, changed)  # Packing it again must not give its pages back to the file.
