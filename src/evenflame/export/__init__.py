"""Freeze a model into a program that needs none of its Python, and keep that in a file."""

from evenflame._compiler.capture import DataDependentError
from evenflame._compiler.exporting.archive import load, save
from evenflame._compiler.exporting.dims import Dim, dims
from evenflame._compiler.exporting.export import export
from evenflame._compiler.exporting.program import ExportedProgram
from evenflame._compiler.exporting.templates import DynamicShapeError

__all__ = ["DataDependentError", "Dim", "DynamicShapeError", "ExportedProgram", "dims", "export", "load", "save"]
