"""ONNX Runtime's Python interface, on our own engine. `path` holds the package that answers to its name."""

import os
from pathlib import Path

FOLLOWED = "1.32.0"
"""The release of ONNX Runtime whose interface this is."""

ALIAS_FOLDER = Path(__file__).with_name("path")


def alias_in_children() -> None:
    """Make `import onnxruntime` mean `evenflame.onnx.runtime` in the programs that this process starts."""
    inherited = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([str(ALIAS_FOLDER), *inherited]))
