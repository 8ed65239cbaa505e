"""Freeze a model into a program that needs none of its Python, and keep that in a file."""

from evenflame._compiler.export.archive import load, save
from evenflame._compiler.export.dims import Dim, dims
from evenflame._compiler.export.export import export
from evenflame._compiler.export.program import ExportedProgram
from evenflame._compiler.export.templates import DynamicShapeError
from evenflame._compiler.tracing.capture import DataDependentError

__all__ = ["DataDependentError", "Dim", "DynamicShapeError", "ExportedProgram", "dims", "export", "load", "save"]
