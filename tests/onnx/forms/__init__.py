"""Seeded one-node models, over each operator's attributes, element types and operator sets."""

from tests.onnx.forms import contrib, standard
from tests.onnx.forms.drawing import FORMS, drawn, versions_of
