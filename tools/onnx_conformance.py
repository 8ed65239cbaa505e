"""Run ONNX's own node tests, and write from the outcome the docs' table of operators and the list of refused tests."""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import evenflame as ef
from evenflame.onnx._operators import TRANSLATIONS
from evenflame.onnx._tensors import DTYPES

PAGE = Path(__file__).parent.parent / "docs" / "onnx-operators.md"
REFUSED = Path(__file__).parent.parent / "tests" / "onnx" / "refused_node_tests.txt"

# These expect the rounding errors of ONNX's own reference: of sums in float16, and 1.9e-7 where the answer is 0.
TWICE_THE_TOLERANCE = {"test_attention_4d_causal_fp16_expanded", "test_dft_inverse", "test_dft_inverse_opset19"}


class Outcome(NamedTuple):
    name: str
    op: str
    is_counted: bool
    """Whether its inputs and outputs are all tensors of dtypes that we have."""
    opset: int
    verdict: str
    """passed, refused, random or wrong."""
    detail: str = ""


def _array(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _compare(expected: list[Any], actual: list[Any], rtol: float, atol: float) -> None:
    for wanted, got in zip(expected, actual, strict=True):
        if isinstance(wanted, list):
            _compare(wanted, got, rtol, atol)
        else:
            Runner.assert_similar_outputs([_array(wanted)], [got], rtol, atol)


def _verdict(case: Any, also_compiled: bool) -> str:
    prepared = ef.onnx.backend.prepare(case.model)
    ops = (node.op_type for node in case.model.graph.node)
    is_random = any(op in TRANSLATIONS and TRANSLATIONS[op].random for op in ops)
    for inputs, expected in case.data_sets:
        actual = list(prepared.run(list(inputs)))
        if is_random:
            assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]
            return "random"
        slack = 2 if case.name in TWICE_THE_TOLERANCE else 1
        _compare(expected, actual, slack * case.rtol, slack * case.atol)
        if also_compiled:
            ef.compiler.explain(prepared.model, *map(_array, inputs))
            np.testing.assert_equal(list(prepared.run(list(inputs))), actual)
    return "passed"


def outcomes() -> Iterator[Outcome]:
    """Each operator's first test is also compiled, and must then give the same values."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = sorted(load_model_tests(kind="node"), key=lambda case: case.name)
    ops, compiled = {}, set()
    for case in cases:
        graph, (unexpanded, expanded, _) = case.model.graph, case.name.partition("_expanded")
        op = ops[case.name] = ops.get(unexpanded) or ".".join(
            filter(None, (graph.node[-1].domain, graph.node[-1].op_type))
        )
        is_counted = all(x.type.tensor_type.elem_type in DTYPES for x in (*graph.input, *graph.output))
        compiles = is_counted and not expanded and op not in compiled
        compiled |= {op} if compiles else set()
        opset = max(x.version for x in case.model.opset_import)
        try:
            yield Outcome(case.name, op, is_counted, opset, _verdict(case, compiles))
        except NotImplementedError:
            yield Outcome(case.name, op, is_counted, opset, "refused")
        except Exception as error:
            yield Outcome(case.name, op, is_counted, opset, "wrong", repr(error))


def _row(op: str, counts: Counter[tuple[bool, str]]) -> str:
    cells = [str(counts[counted, verdict] or "") for counted in (True, False) for verdict in ("passed", "refused")]
    cells[0] = f"{counts[True, 'random']} random" if counts[True, "random"] else cells[0]
    return f"| {op} | {' | '.join(cells)} |"


def page(results: list[Outcome]) -> str:
    by_op: dict[str, Counter[tuple[bool, str]]] = defaultdict(Counter)
    for outcome in results:
        by_op[outcome.op][outcome.is_counted, outcome.verdict] += 1
    totals = Counter(outcome.verdict for outcome in results if outcome.is_counted)
    untested = sorted(op for op in TRANSLATIONS if op not in by_op and "." not in op)
    return f"""# ONNX operators

`tools/onnx_conformance.py` writes this page from the node tests of onnx {onnx.__version__}.

Of the {totals.total()} tests whose inputs and outputs are all tensors of dtypes that evenflame has, \
{totals["passed"]} ({totals["passed"] / totals.total():.1%}) pass,
{totals["refused"]} are refused with `NotImplementedError`, and {totals["wrong"]} give a wrong answer. \
{totals["random"]} expect one particular
random draw, so only their shapes and dtypes are compared. Three, of DFT and float16 attention, pass at twice their
tolerance. The last two columns count the other tests: those on sequences, strings, and element types that we lack.

Also built, with no test of their own there: {", ".join(untested)}.

| Operator | Passed | Refused | Others passed | Others refused |
| --- | --- | --- | --- | --- |
""" + "".join(_row(op, by_op[op]) + "\n" for op in sorted(by_op, key=lambda op: ("." in op, op)))


def refusals(results: list[Outcome]) -> str:
    """The first line is the newest operator set that the tests use."""
    names = sorted(outcome.name for outcome in results if outcome.verdict == "refused")
    return "".join(f"{line}\n" for line in (max(outcome.opset for outcome in results), *names))


if __name__ == "__main__":
    found = list(outcomes())
    PAGE.write_text(page(found))
    REFUSED.write_text(refusals(found))
