"""Weight-only quantization: products with a matrix that is stored in 4 or 8 bits, with a scale for each group.

`layout` says how the matrix is stored, and `gemm` states the arithmetic.
"""

from evenflame._kernels.weight_only.conversion import dequantize_rows, quantize_matrix
from evenflame._kernels.weight_only.float_gemm import dequantizing_gemm
from evenflame._kernels.weight_only.gemm import quantized_gemm
from evenflame._kernels.weight_only.grouped import quantized_grouped_gemm
from evenflame._kernels.weight_only.layout import MAX_GROUP_SIZE, PANEL_ROWS, WORD_BYTES, Packed
