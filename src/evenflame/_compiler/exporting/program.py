"""Old pickles of `ExportedProgram.module()` name this class by this path."""

from evenflame._compiler.export.program import _ExportedModule

__all__ = ["_ExportedModule"]
