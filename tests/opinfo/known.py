"""The entries whose results cannot simply be compared."""

from typing import NamedTuple


class Difference(NamedTuple):
    """`where` is the first cell of a row of docs/pytorch.md. Only the checks named in `checks` may disagree."""

    where: str
    checks: tuple[str, ...]
    dtypes: tuple[str, ...] = ()
    """If any are named, the samples of the others must agree."""

    def covers(self, check, dtype):
        return check in self.checks and dtype in (self.dtypes or (dtype,))


_HALVES = "float16", "bfloat16"
_TIES, _COARSE = "equal elements in `sort`, `topk`, `kthvalue`, `mode`", ("int64", "int32", "uint8", "bool", *_HALVES)
_HERMITIAN = Difference("the gradient of complex `cholesky`", ("gradient",), ("complex64",))
_ROUNDED = Difference("16-bit gradients", ("gradient",), _HALVES)
_UNREAD = "the gradients of `cholesky_solve` and `cholesky_inverse`"
_LEVELS = Difference("`interpolate` of uint8", ("value",), ("uint8",))
_DIGITS = Difference("`bessel_j0` and `bessel_y1` in float64", ("value",), ("float64",))

DIFFERENCES = {
    **dict.fromkeys(("sort", "topk", "kthvalue", "mode"), Difference(_TIES, ("indices",), _COARSE)),
    "msort": Difference(_TIES, ("gradient",), _HALVES),
    **dict.fromkeys(("cholesky", "linalg.cholesky", "linalg.cholesky_ex"), _HERMITIAN),
    **dict.fromkeys(("__rdiv__", "nn.functional.scaled_dot_product_attention"), _ROUNDED),
    "nn.functional.poisson_nll_loss": Difference("`poisson_nll_loss` with `full`", ("gradient",), _HALVES),
    "nextafter": Difference("the gradient of `nextafter`", ("gradient",), _HALVES),
    "argsort": Difference(_TIES, ("value",), _COARSE),
    **{f"nn.functional.max_unpool{n}d": Difference("writes to equal indices", ("gradient",)) for n in (1, 2, 3)},
    **dict.fromkeys(("cholesky_solve", "cholesky_inverse"), Difference(_UNREAD, ("gradient",))),
    "sparse.sampled_addmm": Difference("sparse tensors", ("gradient",)),
    "cov": Difference("`cov` with float32 `aweights`", ("type", "value", "gradient"), ("float64", *_HALVES)),
    "as_strided_scatter": Difference("the gradient of `as_strided_scatter`", ("gradient",)),
    **dict.fromkeys(("special.bessel_j0", "special.bessel_y1"), _DIGITS),
    **dict.fromkeys(("nn.functional.ctc_loss", "nn.CTCLoss"), Difference("the gradient of `ctc_loss`", ("gradient",))),
    "optim.Muon": Difference("`Muon`", ("value", "state")),
    "nn.functional.interpolate.bilinear": _LEVELS,
    "nn.functional.interpolate.bicubic": _LEVELS,
}

EDGES = {
    # We raise, since we keep the input where PyTorch keeps a copy or the result. The unsafe splits are plain here.
    "input-written": """
        __rdiv__ expm1 nn.functional.cross_entropy nn.functional.scaled_dot_product_attention polar
        unsafe_chunk unsafe_split
    """,
    "result-written": "as_strided",  # Its elements overlap, so the write has no one meaning.
    "out": "narrow_copy nn.functional.avg_pool3d nn.functional.linear",  # PyTorch overwrites the neighbours.
    "out-int64": "lu",
    # Zeros put these at a kink, or near equal singular values.
    "second-at-zeros": "nn.functional.celu nn.functional.elu nn.functional.prelu nn.functional.selu polar svd",
    "in-place": "addbmm",  # PyTorch resizes the tensor, where we raise.
    "empty": "nn.functional.scaled_dot_product_attention",  # PyTorch does not check an empty mask's shape.
}
"""By probe, the entries that it cannot compare."""


def allows_edge(entry, probe):
    return entry in EDGES.get(probe, "").split()


UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}

CANONICAL: dict = {}
"""For results that mathematics leaves open, such as an eigenvector's sign: `(t, result, *arguments, **keywords)` gives
what is determined. Values and gradients are compared through it, and the result's own dtypes and shapes as they are."""


def _signless_eigenvectors(t, result, *arguments, **keywords):
    return result[0], result[1].abs()


def _thin_svd(t, result, *arguments, **keywords):
    """Vectors past the last singular value are any basis of what is left."""
    u, s, vh = result
    return s, u[..., : s.shape[-1]].abs(), vh[..., : s.shape[-1], :].abs()


def _sorted_spectrum(t, result, *arguments, **keywords):
    values, *vectors = result if isinstance(result, tuple) else (result,)
    order = (values.real + values.imag / 7).argsort(-1)
    return values.gather(-1, order), *(x.abs().gather(-1, order.unsqueeze(-2).expand(x.shape)) for x in vectors)


CANONICAL["linalg.eig"] = CANONICAL["linalg.eigvals"] = _sorted_spectrum
CANONICAL["linalg.eigh"] = _signless_eigenvectors
CANONICAL["linalg.svd"] = _thin_svd
CANONICAL["svd"] = lambda t, result, *arguments, **keywords: _thin_svd(t, (*result[:2], result[2].mT))
