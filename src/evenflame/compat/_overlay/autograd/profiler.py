from evenflame.compat._overlay.profiler import record_function

__all__ = ["record_function"]
