fill_uninitialized_memory = False
"""Nothing reads it: `empty` never fills its result."""
