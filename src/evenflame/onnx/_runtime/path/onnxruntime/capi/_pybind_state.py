from evenflame.onnx.runtime import *  # noqa: F403
