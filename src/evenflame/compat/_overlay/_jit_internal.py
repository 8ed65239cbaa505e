from evenflame.compat._overlay.jit import is_scripting
from evenflame.compat._overlay.jit import script as _copy_to_script_wrapper

__all__ = ["_copy_to_script_wrapper", "is_scripting"]
