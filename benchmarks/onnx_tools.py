"""Rewrite an ONNX file with ONNX Runtime's own optimizers and quantizers, as those who publish models do."""

import logging
from functools import partial
from pathlib import Path


def extended(source, target, sample):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = target
    onnxruntime.InferenceSession(source, options)


def fused(source, target, sample):
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(source, model_type="bert").save_model_to_file(target)


def dynamic_int8(source, target, sample):
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic

    # Weights of 7 bits keep ONNX Runtime's sums from saturating on CPUs without VNNI.
    quantize_dynamic(source, target, reduce_range=True, extra_options={"DefaultTensorType": TensorProto.FLOAT})


def static_int8(source, target, sample):
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        get_next = staticmethod(partial(next, iter([sample]), None))

    kinds = {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(source, target, Samples(), per_channel=True, reduce_range=True, **kinds)


def four_bits(source, target, sample, quant_format="QOperator", **options):
    import onnx
    from onnxruntime.quantization import QuantFormat
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.getLogger(MatMulNBitsQuantizer.__module__).setLevel(logging.ERROR)  # It reports on every node.
    # The quantizer would only relabel an older file, and so write one that no engine loads.
    model = onnx.version_converter.convert_version(onnx.load(source), 21)
    quantizer = MatMulNBitsQuantizer(model, block_size=32, quant_format=QuantFormat[quant_format], **options)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


REWRITES = {
    "extended": extended,
    "fused": fused,
    "dynamic int8": dynamic_int8,
    "static int8": static_int8,
    "4 bits": partial(four_bits, op_types_to_quantize=("MatMul", "Gather")),
    "4 bits, int8 compute": partial(four_bits, is_symmetric=True, accuracy_level=4),
    "4 bits, QDQ": partial(four_bits, quant_format="QDQ"),
}


def rewritten(path, steps, folder, sample=None):
    """The path of the result, in `folder`. `sample` is a feed to calibrate with."""
    for number, step in enumerate(steps):
        source, path = path, Path(folder, f"step {number}.onnx")
        REWRITES[step](str(source), str(path), sample)
    return path
