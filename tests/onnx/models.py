"""Small ONNX models from their text form."""

import numpy as np
import onnx
import onnx.parser
from onnx.reference import ReferenceEvaluator

import evenflame as ef
from tests.compare import assert_matches


def parse(text, opset=18, domains=(), **initializers):
    imports = ", ".join([f'"": {opset}', *(f'"{domain}": 1' for domain in domains)])
    model = onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{imports}]>\n{text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in initializers.items())
    return model


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def as_list(outputs):
    return list(outputs) if isinstance(outputs, tuple | list) else [outputs]


def onnxruntime_session(model, optimizes=True):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)


def on_onnxruntime(model, /, optimizes=True, **inputs):
    return onnxruntime_session(model, optimizes).run(None, {name: np.asarray(x) for name, x in inputs.items()})


def on_the_reference(model, **inputs):
    return ReferenceEvaluator(model).run(None, {name: np.asarray(x) for name, x in inputs.items()})


def assert_all_match(actual, expected, tolerance=1e-5):
    for ours, theirs in zip(as_list(actual), as_list(expected), strict=True):
        assert_matches(ours if isinstance(ours, ef.Tensor) else ef.tensor(ours), theirs, tolerance)


def check(model, engine=on_the_reference, **inputs):
    """Right on its first call, and the same bits once it is compiled. Returns the compiler's report."""
    module = ef.onnx.load(model)
    first = module(**inputs)
    assert_all_match(first, engine(model, **inputs))
    report = ef.compiler.explain(module, **inputs)
    assert list(map(ef.digest, as_list(module(**inputs)))) == list(map(ef.digest, as_list(first)))
    return report
