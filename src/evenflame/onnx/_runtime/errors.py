"""ONNX Runtime's exceptions. Each is also the built-in one that `evenflame.onnx.load` raises for the same fault."""


class Fail(RuntimeError):
    """A node failed while the model ran."""


class RuntimeException(Fail):
    """ONNX Runtime's other name for a failure, which programs catch beside `Fail`."""


class EPFail(Fail):
    """An accelerator failed. There is none here, so it is never raised."""


class InvalidArgument(ValueError):
    """An input or an output's name does not suit the model."""


class InvalidGraph(ValueError):
    """The model is inconsistent."""


class InvalidProtobuf(ValueError):
    """The file is not an ONNX model, or is truncated."""


class NoSuchFile(FileNotFoundError):
    """The model's file, or its external data, is missing."""


class NotImplemented(NotImplementedError):
    """The model uses an operator, or the program an option, that evenflame lacks."""
