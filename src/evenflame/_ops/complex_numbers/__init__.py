"""Complex tensors. No kernel knows them: `calls` turns each call into real ones on the two parts.

So gradients, compiling and sharding come from the real primitives. A gradient is `dL/d(real) + i dL/d(imag)`, as in
PyTorch.
"""

from evenflame._ops.complex_numbers import calls, operators, reductions
