import collections
import copy
import gc
import hashlib
import io
import json
import math
import random
import struct
from pathlib import Path

import pytest

import evenflame as ef
from evenflame import nn
from evenflame._core.mapped_files import MappedFile
from evenflame.export import DataDependentError, Dim, DynamicShapeError, export
from tests.compiler.models import Attention, Residual, bits, mlp
from tests.mutation import mutate

pytestmark = pytest.mark.usefixtures("inference")

FIXTURE = Path(__file__).parents[1] / "fixtures" / "exported_v1.efgraph"
SECOND_FIXTURE = FIXTURE.with_name("exported_v2.efgraph")
Result = collections.namedtuple("Result", "total parts")


def saved(program):
    ef.export.save(program, file := io.BytesIO())
    return file.getvalue()


def redescribed(data, change):
    """A file with a changed description, and a checksum that fits it."""
    end = 20 + int.from_bytes(data[12:20], "little")
    change(description := json.loads(data[20:end]))
    text = json.dumps(description).encode()
    body = data[:12] + struct.pack("<Q", len(text)) + text + data[end:-32]
    return body + hashlib.sha256(body).digest()


def reloaded(program):
    return ef.export.load(io.BytesIO(saved(program)))


def test_a_program_owns_its_constants():
    model, x = Residual().eval(), ef.randn(2, 3, 6, 6)
    program, expected = export(model, (x,)), bits(model(x))
    assert program.state_dict["head.weight"].equal(model.head.weight)
    model.head.weight.zero_()
    del model
    gc.collect()
    assert bits(program(x)) == bits(program.module()(image=x)) == bits(copy.deepcopy(program)(x)) == expected
    assert bits(program(x.to(memory_format=ef.channels_last))) == bits(ef.compile(program)(x)) == expected


def test_dynamic_batch_height_and_width():
    model = Residual().eval()
    shapes = {"image": {0: Dim("batch"), 2: Dim("height"), 3: Dim("width", max=64)}}
    program = reloaded(export(model, (ef.randn(2, 3, 6, 6),), dynamic_shapes=shapes))
    assert program.range_constraints == {"batch": (1, None), "height": (2, None), "width": (2, 64)}
    for shape in ((1, 3, 2, 2), (3, 3, 19, 8), (1, 3, 7, 23)):
        assert bits(program(x := ef.randn(shape))) == bits(model(x))


def test_dynamic_length_ends_where_the_model_s_positions_do():
    model = Attention()
    program = reloaded(export(model, (ef.randint(11, (1, 5)),), dynamic_shapes=[(Dim("batch"), Dim("length"))]))
    assert program.range_constraints["length"] == (1, 40)
    for shape in ((1, 1), (3, 1), (2, 23), (1, 40)):
        assert bits(program(x := ef.randint(11, shape))) == bits(model(x))
    with pytest.raises(DynamicShapeError, match="length only from 1 to 40"):
        export(model, (ef.randint(11, (1, 5)),), dynamic_shapes=[{1: Dim("length", max=50)}])


SHAPE_ARITHMETIC = {
    "scaled": lambda x: x / math.sqrt(len(x)) + 1 / len(x) + x.numel(),
    "halves": lambda x: x[: len(x) // 2].sum(0) - x[(len(x) + 1) // 2 :].sum(0),
    "padded": lambda x: nn.functional.pad(x, (0, 0, 0, -len(x) % 8)).view(-1, 8, 3),
    "clamped": lambda x: x[-20:] * 2,
    "mask": lambda x: ef.ones(len(x), len(x)).tril() @ x + ef.arange(len(x))[:, None],
    "threshold": lambda x: x + 1 if len(x) > 45 else x.exp(),
    "one size": lambda x: -x if len(x) == 37 else x + 1,
    "logarithm": lambda x: x * math.log(len(x)) * len(x) ** -0.5,
    "truncated": lambda x: x[: int(x.shape[0] * 0.3) + 1] * float(x.shape[0]),
    "every third": lambda x: x + 1 if len(x) % 3 == 0 else x * ef.tensor([len(x), 1, 2]),
    "squeezed": lambda x: x.squeeze().sum(0),
    "best half": lambda x: x.topk(len(x) // 2 + 1, 0).values,
}


@pytest.mark.parametrize("name", SHAPE_ARITHMETIC)
def test_python_arithmetic_and_branches_on_a_size(name):
    function = SHAPE_ARITHMETIC[name]
    program = reloaded(export(function, (ef.randn(6, 3),), dynamic_shapes=[{0: Dim("n")}]))
    for size in (1, 2, 11, 19, 21, 36, 37, 45, 46, 83):
        assert bits(program(x := ef.randn(size, 3))) == bits(function(x)), size


@pytest.mark.parametrize(
    "function",
    [lambda x: sum(row for row in x), lambda x: x + ef.tensor([1.0] * len(x))[:, None]],
)
def test_what_cannot_be_dynamic_is_refused(function):
    with pytest.raises(DynamicShapeError):
        export(function, (ef.randn(6, 3),), dynamic_shapes=[{0: Dim("n")}])


def test_related_and_unnamed_dims():
    n, x, y = Dim("n", min=2), ef.randn(3), ef.randn(7)
    program = export(lambda x, y: x + y[1::2], (x, y), dynamic_shapes=([n], [2 * n + 1]))
    assert program(ef.ones(5), ef.ones(11)).tolist() == [2] * 5
    with pytest.raises(RuntimeError, match="makes n 4, but an earlier one made it 5"):
        program(ef.ones(5), ef.ones(9))
    assert export(ef.mul, (x, x), dynamic_shapes=[[Dim.DYNAMIC]] * 2)(y, y).equal(y * y)
    bounded = export(ef.exp, (x,), dynamic_shapes=[[Dim.DYNAMIC(min=2, max=9)]])
    assert list(bounded.range_constraints.values()) == [(2, 9)]
    assert export(mlp(), (ef.randn(2, 6),), dynamic_shapes=[[Dim.AUTO] * 2])(ef.randn(9, 6)).shape == (9, 4)


@pytest.mark.parametrize("example", [1, 20, 40])
def test_a_loop_is_traced_for_every_count_that_the_range_allows(example):
    def by_chunks(x):
        return sum(x[8 * at] for at in range((len(x) + 7) // 8))

    program = export(by_chunks, (ef.ones(example),), dynamic_shapes=[[Dim("n", max=40)]])
    assert [program(ef.ones(size)).item() for size in range(1, 41)] == [1 + at // 8 for at in range(40)]


def test_an_automatic_batch_stays_dynamic_when_other_sizes_branch_too_much():
    def by_digits(x):
        return x * sum(1 for digit in range(8) if x.shape[1] // 2**digit % 2)

    program = export(by_digits, (ef.ones(2, 7),), dynamic_shapes=[[Dim.AUTO] * 2])
    assert program(ef.ones(5, 7)).tolist() == [[3] * 7] * 5
    assert len(program.range_constraints) == 1


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((ef.ones(9, 6), 2), RuntimeError, "input x .* dimension 0 makes batch 9, above its maximum of 8"),
        ((ef.ones(0, 6), 2), RuntimeError, "below its minimum of 1"),
        ((ef.ones(2, 5), 2), RuntimeError, "dimension 1 must be 6"),
        ((ef.ones(2, 6).double(), 2), RuntimeError, r"float32\[batch, 6\], but is float64"),
        ((ef.ones(2, 6), 3), RuntimeError, "scale was frozen as 2"),
        (([1.0], 2), TypeError, "x must be a tensor"),
        ((ef.ones(2, 6),), TypeError, r"takes \['x', 'scale'\]"),
    ],
)
def test_an_input_outside_the_declaration_is_named(arguments, error, message):
    program = export(lambda x, scale: x * scale, (ef.ones(2, 6), 2), dynamic_shapes={"x": {0: Dim("batch", max=8)}})
    with pytest.raises(error, match=message):
        program(*arguments)


def test_nested_arguments_and_results_survive_saving():
    def function(batch, *, flag):
        return Result(batch["a"] + batch["b"][0], {"dtype": ef.int8, 1: [batch["a"], -0.0, flag]})

    batch = {"a": ef.ones(2), "b": (ef.ones(2), None)}
    total, parts = result = reloaded(export(function, (batch,), {"flag": True}))(
        dict(reversed(batch.items())), flag=True
    )
    assert result._fields == Result._fields and total.tolist() == [2, 2]
    assert parts["dtype"] is ef.int8 and repr(parts[1][1:]) == "[-0.0, True]"


def test_inputs_as_constants_and_weights_as_inputs():
    x, weight, model = ef.randn(30, 6), ef.randn(40, 6), mlp()
    program = export(nn.functional.linear, (x, weight), constant_inputs=["weight"])
    assert bits(program(x)) == bits(x @ weight.T) and ef.compiler.explain(program, x).packed == [
        "weight float32[40, 6]"
    ]

    original = model[0].weight
    program = reloaded(export(model, (x,), weight_inputs=["0.weight"]))
    assert model[0].weight is original and "0.weight" not in program.state_dict
    original.mul_(2)
    assert bits(program(x, original)) == bits(program(x, **{"0.weight": original})) == bits(model(x))


def test_state_and_random_draws_advance_as_the_model_s_would():
    model, x = nn.Sequential(Residual(), nn.Dropout()), ef.randn(4, 3, 6, 6)
    before = ef.digest(model), ef.digest(ef.get_rng_state())
    program = export(model, (x,))
    assert (ef.digest(model), ef.digest(ef.get_rng_state())) == before
    runs = []
    for function in (program, model):
        ef.manual_seed(3)
        runs.append(bits([function(x) for _ in range(3)]))
    assert runs[0] == runs[1]
    assert bits(reloaded(program).state_dict["0.body.1.running_var"]) == bits(model[0].body[1].running_var)


def test_values_may_be_read_only_if_they_do_not_depend_on_inputs():
    assert export(lambda x: x * ef.arange(4).sum().item(), (ef.ones(1),))(ef.ones(1)).item() == 6
    with pytest.raises(DataDependentError, match=r"test_export\.py.*x\.sum\(\) > 0"):
        export(lambda x: x if x.sum() > 0 else -x, (ef.ones(1),))


def test_there_is_no_silent_gradient():
    with ef.enable_grad(), pytest.raises(NotImplementedError, match="no gradient"):
        export(mlp(), (ef.ones(1, 6),))(ef.ones(1, 6, requires_grad=True)).sum().backward()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a program"),
        (lambda data: b"PK" + data, "not a program"),
        (lambda data: data[:100], "cut short"),
        (lambda data: data[:-1], "checksum"),
        (lambda data: data[:-50] + bytes([data[-50] ^ 1]) + data[-49:], "checksum"),
        (lambda data: data[:8] + struct.pack("<I", 9) + data[12:], "version 9"),
        (lambda data: data[:12] + struct.pack("<Q", 1 << 40) + data[20:], "over 256 MiB"),
        (lambda data: redescribed(data, lambda x: x.update(a=json.loads("[" * 200 + "]" * 200))), "200 deep"),
        (lambda data: redescribed(data, lambda x: x["templates"][0]["skeleton"].update(draws=1 << 31)), "draws"),
    ],
)
def test_a_damaged_file_is_named(damage, message, tmp_path):
    (tmp_path / "model").write_bytes(damage(saved(export(mlp(), (ef.ones(1, 6),)))))
    with pytest.raises(RuntimeError, match=message):
        ef.export.load(tmp_path / "model")


@pytest.mark.parametrize("fixture", [FIXTURE, SECOND_FIXTURE], ids=lambda path: path.stem)
def test_a_mutated_description_loads_or_is_refused(fixture):
    data, chooser, refused = fixture.read_bytes(), random.Random(0), 0
    for _ in range(200):
        try:
            ef.export.load(io.BytesIO(redescribed(data, lambda x: mutate(x, chooser))))
        except RuntimeError as error:
            assert "does not describe a valid program" in str(error)
            refused += 1
    assert 50 < refused < 200


def test_the_first_format_still_opens():
    """The file holds both shared models, with the results that they gave."""
    recorded = {}
    program = ef.export.load(FIXTURE, extra_files=recorded)
    results = program(ef.linspace(-1, 1, 108).view(1, 3, 6, 6), ef.tensor([[1, 2, 3]]))
    expected = ef.tensor([float(x) for x in recorded["results"].split()])
    assert ef.allclose(ef.cat([x.flatten() for x in results]), expected, atol=1e-5)


def of_the_second_format(x):
    """It was exported with `{0: Dim("n")}`."""
    kept = ef.cond(x.sum() > 0, lambda: x * 2, lambda: x / len(x))[x > 1]
    (halved,) = ef.while_loop(lambda y: y.max() > 1, lambda y: (y / 2,), (x,))
    return kept, halved + 1 if len(x) % 3 == 0 else halved, len(x) // 2


def test_the_second_format_still_opens():
    program = ef.export.load(SECOND_FIXTURE)
    for x in (ef.arange(9.0), ef.tensor([-30.0, 2, 5, 0])):
        actual, expected = program(x), of_the_second_format(x)
        assert bits(actual) == bits(expected) and actual[2] == expected[2]


def test_padding_as_tensorflow_does_needs_no_branch():
    def function(x):
        for _ in range(5):
            pads = [max((math.ceil(size / 2) - 1) * 2 + 3 - size, 0) for size in x.shape[:1:-1]]
            x = nn.functional.pad(x, [side for pad in pads for side in (pad // 2, pad - pad // 2)])
            x = nn.functional.max_pool2d(x, 3, 2)
        return x[:, :, : min(x.shape[2:])]

    program = export(function, (ef.randn(1, 2, 64, 80),), dynamic_shapes=[{2: Dim("height"), 3: Dim("width")}])
    assert len(program._templates) == 1
    for shape in ((1, 1), (33, 100), (131, 70)):
        assert bits(program(x := ef.randn(1, 2, *shape))) == bits(function(x))


def test_a_size_may_be_the_sum_of_others():
    past, new = Dim("past", min=0), Dim("new")
    shapes = [[past], [new], [past + new]]
    program = export(lambda a, b, c: ef.cat([a, b]) * c, (ef.ones(2), ef.ones(3), ef.ones(5)), dynamic_shapes=shapes)
    assert program(ef.ones(0), ef.ones(2), ef.arange(2.0)).tolist() == [0, 1]
    with pytest.raises(RuntimeError, match=r"needs .*past \+ new"):
        program(ef.ones(4), ef.ones(2), ef.ones(5))


def test_a_cache_of_many_layers_takes_few_traces():
    calls = []

    def step(x, mask, caches):
        calls.append(x)
        if mask.shape[1] > caches[0].shape[1] + 1:
            mask = mask[:, 1:]
        return [(ef.cat([cache, x], 1) * mask).sum(1) for cache in caches]

    def inputs(batch, past):
        return ef.randn(batch, 1), ef.randn(batch, past + 1), [ef.randn(batch, past) for _ in range(40)]

    both = [Dim.DYNAMIC] * 2
    program = export(step, inputs(2, 5), dynamic_shapes=[{0: Dim.DYNAMIC}, both, [both] * 40])
    assert len(calls) < 10
    assert bits(program(*(given := inputs(3, 17)))) == bits(step(*given))


def test_only_a_read_only_file_is_mapped(tmp_path):
    model, x, path = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64)), ef.randn(8, 64), tmp_path / "model.efgraph"
    ef.export.save(export(model, (x,)), path)
    saved, copied = path.read_bytes(), ef.export.load(path)
    path.write_bytes(bytes(len(saved)))
    assert bits(copied(x)) == bits(model(x))

    path.write_bytes(saved)
    path.chmod(0o444)
    mapped = ef.export.load(path)
    assert all(isinstance(x.data._storage.owner, MappedFile) for x in mapped._constants)
    assert bits(mapped(x)) == bits(model(x))
    # The pages of the weight have been given back, and the running statistics written.
    assert bits(list(mapped.state_dict.values())) == bits(list(copied.state_dict.values()))
    assert path.read_bytes() == saved
