import unittest

import numpy as np
import onnx
import onnx.backend.test
import pytest

import evenflame as ef
from tools import onnx_conformance


def test_the_standards_node_tests_pass_or_are_refused():
    results = list(onnx_conformance.outcomes())
    assert [outcome for outcome in results if outcome.verdict == "wrong"] == []
    newest, *listed = onnx_conformance.REFUSED.read_text().split()
    refused = {x.name for x in results if x.verdict == "refused" and x.opset <= int(newest)}
    assert refused - set(listed) == set()
    if f"onnx {onnx.__version__}." in (written := onnx_conformance.PAGE.read_text()):
        assert (written, refused) == (onnx_conformance.page(results), set(listed)), "run tools/onnx_conformance.py"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_standards_runner_drives_the_backend():
    runner = onnx.backend.test.BackendTest(ef.onnx.backend).include("^test_(sequence_model|expand_shape_model).*_cpu$")
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(runner.test_cases["OnnxBackendSimpleModelTest"]).run(result)
    assert result.wasSuccessful() and result.testsRun > len(result.skipped), result.errors + result.failures


def test_one_node_runs_alone():
    node = onnx.helper.make_node("Sub", ["a", "b"], ["difference"])
    assert ef.onnx.backend.run_node(node, [np.array([5, 1]), np.array([2])])["difference"].tolist() == [3, -1]
    assert not ef.onnx.backend.supports_device("CUDA")
