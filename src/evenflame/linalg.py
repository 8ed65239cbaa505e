"""Linear algebra. Decompositions and solvers work in float64, and round once."""

from evenflame._core.operators import make_overridable as _make_overridable
from evenflame._core.operators import with_common_keywords as _with_out
from evenflame._ops.linalg import functions as _functions
from evenflame._ops.linalg import general_spectra as _general_spectra
from evenflame._ops.linalg import least_squares as _least_squares
from evenflame._ops.linalg import spectra as _spectra
from evenflame._ops.linalg import systems as _systems
from evenflame._ops.linalg.base import LinAlgError
from evenflame._ops.products.contractions import multi_dot
from evenflame._ops.products.matrices import matmul
from evenflame._ops.reductions.matrix_norms import matrix_norm, norm
from evenflame._ops.reductions.norms import vector_norm

__all__ = [
    "LinAlgError", "cholesky", "cholesky_ex", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh",
    "householder_product", "inv", "inv_ex", "lstsq", "lu", "lu_factor", "lu_factor_ex", "lu_solve", "matmul",
    "matrix_exp", "matrix_norm", "matrix_power", "matrix_rank", "multi_dot", "norm", "pinv", "qr", "slogdet", "solve",
    "solve_ex", "solve_triangular", "svd", "svdvals", "tensorinv", "tensorsolve", "vander", "vecdot", "vector_norm",
]  # fmt: skip

cond = _with_out(_functions.cond)
cross = _with_out(_functions.cross)
diagonal = _with_out(_functions.diagonal)
matrix_exp = _with_out(_functions.matrix_exp)
matrix_power = _with_out(_functions.matrix_power)
vander = _with_out(_functions.vander)
vecdot = _with_out(_functions.vecdot)
eig = _with_out(_general_spectra.eig)
eigvals = _with_out(_general_spectra.eigvals)
eigh = _with_out(_spectra.eigh)
eigvalsh = _with_out(_spectra.eigvalsh)
householder_product = _with_out(_spectra.householder_product)
lstsq = _with_out(_least_squares.lstsq)
matrix_rank = _with_out(_spectra.matrix_rank)
pinv = _with_out(_spectra.pinv)
qr = _with_out(_spectra.qr)
svd = _with_out(_spectra.svd)
svdvals = _with_out(_spectra.svdvals)
cholesky = _with_out(_systems.cholesky)
cholesky_ex = _with_out(_systems.cholesky_ex)
det = _with_out(_systems.det)
inv = _with_out(_systems.inv)
inv_ex = _with_out(_systems.inv_ex)
lu = _with_out(_systems.lu)
lu_factor = _with_out(_systems.lu_factor)
lu_factor_ex = _with_out(_systems.lu_factor_ex)
lu_solve = _with_out(_systems.lu_solve)
slogdet = _with_out(_systems.slogdet)
solve = _with_out(_systems.solve)
solve_ex = _with_out(_systems.solve_ex)
solve_triangular = _with_out(_systems.solve_triangular)
tensorinv = _with_out(_systems.tensorinv)
tensorsolve = _with_out(_systems.tensorsolve)

_make_overridable(globals())
