"""Export every row of the operator table, and run the file here and in ONNX Runtime, on special values too.

`not_compared.txt` lists each row that is refused or left out, with the reason. After adding rows or converters, write
it again with `python -m tests.onnx.exported_table`, and read the difference.
"""

import re
import sys
import traceback
from pathlib import Path

import numpy as np
import onnx

import evenflame as ef
from evenflame._ops.conversion import Convert
from evenflame._ops.factories import Full
from evenflame._ops.pointwise import Pointwise
from evenflame._ops.views import Detach
from tests.compare import as_array
from tests.onnx.models import as_list, assert_all_match, onnxruntime_session
from tests.table import CASES

LIST = Path(__file__).with_name("not_compared.txt")
SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    6.0,
    -6.0,
    1e-9,
    -1e-9,
    1e-4,
    30.0,
    -30.0,
    1e25,
    -1e25,
    np.inf,
    -np.inf,
    np.nan,
]
TAME = [0.0, -0.0, 1.0, 1e-9, 0.5]
"""For operators that mix their elements, where one infinity would hide all else."""

# Our loader agrees with us on these files, as the standard asks, and ONNX Runtime does not.
RUNTIME_DIFFERS = {
    "max_pool1d-nan_and_infinity": "it skips NaN",
    "amin-ties_and_nan": "it skips NaN",
    "argmax-ties_and_nan": "it skips NaN",
    "pow-integers": "it has its own way with negative powers of integers",
    "conv_transpose2d-grouped_dilated": "it lacks this output_padding",
}


def pinned():
    return dict(line.split(": ", 1) for line in LIST.read_text().splitlines())


def without_note(model):
    """The file as any other engine reads it."""
    plain = onnx.ModelProto()
    plain.CopyFrom(model)
    for entry in plain.metadata_props:
        entry.value = '{"version": 1, "calls": []}'
    return plain


def with_special_values(inputs, values, seed):
    rng = np.random.default_rng(seed)
    return {
        name: ef.tensor(rng.choice(values, x.shape)).to(x.dtype) if x.is_floating_point() else x
        for name, x in inputs.items()
    }


def assert_each_element_matches(actual, expected, floor):
    for ours, theirs in zip(actual, expected, strict=True):
        ours = ours if isinstance(ours, ef.Tensor) else ef.tensor(ours)
        np.testing.assert_allclose(as_array(ours), as_array(theirs), rtol=1e-4, atol=floor)


def outcome(case):
    """Why the row is not compared, or None if it was. Raises if a comparison fails."""
    if not case.like_torch:
        return "it is random, or differs from PyTorch"
    inputs = {f"x{at}": x.detach() for at, x in enumerate(case.tensors(ef))}

    def run(*tensors):
        return as_list(case.run(ef, *(x.clone() for x in tensors)))

    try:
        program = ef.export.export(run, tuple(inputs.values()))
        model = ef.onnx.export(program, input_names=list(inputs)).model_proto
    except (ef.export.DataDependentError, ef.export.DynamicShapeError):
        return "it reads values"
    except NotImplementedError as error:
        return "refused for " + re.sub(
            r"^\S+:\d+ \(.*?\): |these cannot be written as ONNX: | \(ONNX has no such operator\)|\.$", "", str(error)
        )
    onnx.checker.check_model(model, full_check=True)
    expected, tolerance = run(*inputs.values()), max(case.tolerance, 1e-4)
    assert list(map(ef.digest, as_list(ef.onnx.load(model)(**inputs)))) == list(map(ef.digest, expected))
    if any(x.dtype is ef.bfloat16 for x in (*inputs.values(), *expected)):
        return "ONNX Runtime lacks bfloat16, so only the bits of the loaded file are compared"
    if case.name in RUNTIME_DIFFERS:
        return f"only the bits of the loaded file are compared, not ONNX Runtime's result: {RUNTIME_DIFFERS[case.name]}"
    session = onnxruntime_session(model)

    def theirs(feed):
        return session.run(None, {name: x.numpy() for name, x in feed.items()})

    assert_all_match(theirs(inputs), expected, tolerance)
    nodes = program.graph.nodes
    is_wide = all(x.itemsize > 2 or not x.is_floating_point() for x in (*inputs.values(), *expected))
    is_elementwise = is_wide and all(isinstance(node.primitive, Pointwise | Convert | Detach | Full) for node in nodes)
    as_written = ef.onnx.load(without_note(model)) if is_elementwise else None
    special = SPECIAL
    if any(node.op_type == "Gelu" for node in model.graph.node):
        special = [x for x in special if x != -np.inf]  # We give the limit there, 0, and ONNX's operator gives NaN.
    if any(isinstance(node.primitive, Convert) and not node.primitive.dtype.is_floating_point for node in nodes):
        special = [x for x in special if abs(x) < 100]  # ONNX does not say which integer a huge float becomes.
    for seed in range(12 if is_elementwise else 1):
        feed = with_special_values(inputs, special if is_elementwise else TAME, seed)
        try:
            expected = run(*feed.values())
        except (RuntimeError, ValueError, IndexError):
            continue
        if is_elementwise:
            # ONNX Runtime's own sigmoid, tanh and erf are accurate only to about 1e-7, in absolute terms.
            assert_each_element_matches(as_list(as_written(**feed)), expected, 1e-36)
            assert_each_element_matches(theirs(feed), expected, 1e-5)
        else:
            assert_all_match(theirs(feed), expected, tolerance)
    return None


def outcomes(cases):
    """The reason for each row that is not compared, and the error of each that is wrong."""
    reasons, errors = {}, {}
    for case in cases:
        try:
            if reason := outcome(case):
                reasons[case.name] = reason
        except Exception:
            errors[case.name] = traceback.format_exc(-3)
    return reasons, errors


if __name__ == "__main__":
    chosen = [case for case in CASES if len(sys.argv) == 1 or any(word in case.name for word in sys.argv[1:])]
    reasons, errors = outcomes(chosen)
    for name, error in errors.items():
        print(f"{name} is wrong: {error}")
    names = {case.name for case in CASES} - {case.name for case in chosen}
    reasons |= {name: reason for name, reason in pinned().items() if name in names}
    LIST.write_text("".join(f"{name}: {reasons[name]}\n" for name in sorted(reasons)))
    sys.exit(bool(errors))
