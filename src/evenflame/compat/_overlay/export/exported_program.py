from evenflame.export import ExportedProgram

__all__ = ["ExportedProgram"]
