"""Leading singular vectors by random projection (Halko, Martinsson and Tropp, 2011)."""

from __future__ import annotations

from evenflame._core.operators import function, ops
from evenflame._core.tensor import Tensor
from evenflame._ops.linalg.spectra import qr, svd


@function
def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return `U`, `S` and `V` of rank `q`, with `U @ diag(S) @ V.mH` near `A - M`. It draws random numbers.

    Args:
        A: matrices `(..., m, n)`, dense or sparse.
        q: the rank. A little more than is needed gives better leading values.
        niter: rounds of subspace iteration.
        M: what to subtract from `A`, broadcast to its shape.
    """
    if A.ndim < 2:
        raise RuntimeError(f"svd_lowrank: expected matrices, but got shape {list(A.shape)}.")
    shift = None if M is None else M.broadcast_to(A.shape)

    def times(x: Tensor) -> Tensor:
        return A @ x if shift is None else A @ x - shift @ x

    def adjoint_times(x: Tensor) -> Tensor:
        return A.mH @ x if shift is None else A.mH @ x - shift.mH @ x

    basis = qr(times(ops.randn(A.shape[-1], 6 if q is None else q, dtype=A.dtype, device=A.device)))[0]
    for _ in range(2 if niter is None else niter):
        basis = qr(times(qr(adjoint_times(basis))[0]))[0]
    v, s, uh = svd(adjoint_times(basis), full_matrices=False)
    return basis @ uh.mH, s, v


@function
def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> tuple[Tensor, Tensor, Tensor]:
    """Return `svd_lowrank` of samples `(..., m, n)` less their mean. The columns of `V` are the principal axes."""
    most = min(A.shape[-2:])
    if (q is not None and not 0 <= q <= most) or niter < 0:
        raise ValueError(f"pca_lowrank: q must be from 0 to {most} and niter not negative, but got {q} and {niter}.")
    mean = A.sum(-2).to_dense().unsqueeze(-2) / A.shape[-2] if center else None
    return svd_lowrank(A, min(6, most) if q is None else q, niter, mean)
