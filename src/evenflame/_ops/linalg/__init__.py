"""Linear algebra. Operators convert to float64, work there, and round once."""

from evenflame._ops.linalg import aliases, complex_forms, low_rank
