"""Linear algebra, Fourier transforms, distances, and other operators that have kernels of their own."""

from benchmarks.workload import Workload


def _row(name, run, *shapes, prepare=lambda t, *tensors: tensors, backward=False):
    def setup(t):
        tensors = [x.requires_grad_(backward) for x in prepare(t, *(t.randn(shape) for shape in shapes))]
        if backward:
            return lambda: t.autograd.grad(run(t, *tensors).sum(), tensors[0])
        return lambda: run(t, *tensors)

    label = " and ".join("x".join(map(str, shape)) for shape in shapes)
    return Workload(f"{name} {label}{', with its gradient' * backward}", setup, target=0.5)


def _definite(t, x, *others):
    return x @ x.mT / x.shape[-1] + t.eye(x.shape[-1]), *others


def _linalg(name, *shapes, prepare=_definite):
    def run(t, *tensors):
        result = getattr(t.linalg, name)(*tensors)
        # The signs of vectors are free, so only values are compared.
        return result[1].abs() if name in ("qr", "svd") else result[0] if isinstance(result, tuple) else result

    return _row(name, run, *shapes, prepare=prepare)


def _bags(t, table):
    return t.nn.functional.embedding_bag((t.arange(512 * 50) * 7919 % len(table)).view(512, 50), table)


def _grid_sample(t, x, grid):
    return t.nn.functional.grid_sample(x, grid, align_corners=False)


_OF_ONE_MATRIX = "inv", "cholesky", "qr", "svd", "svdvals", "eigh", "matrix_exp"

WORKLOADS = [
    *(_linalg(name, shape) for name in _OF_ONE_MATRIX for shape in ((64, 32, 32), (500, 500))),
    _linalg("solve", (1000, 1000), (1000, 4)),
    _linalg("lstsq", (4000, 300), (4000, 1), prepare=lambda t, *tensors: tensors),
    _row(
        "solve_triangular",
        lambda t, a, b: t.linalg.solve_triangular(a, b, upper=True),
        *[(500, 500)] * 2,
        prepare=_definite,
    ),
    *(_row("rfft", lambda t, x: t.view_as_real(t.fft.rfft(x)), shape) for shape in ((1024,), (65536,), (256, 1024))),
    _row("fft2", lambda t, x: t.view_as_real(t.fft.fft2(x)), (8, 256, 256)),
    _row("stft", lambda t, x, w: t.view_as_real(t.stft(x, 400, 160, window=w, return_complex=True)), (480000,), (400,)),
    _row(
        "conv_transpose1d, stride 256,",
        lambda t, x, w: t.conv_transpose1d(x, w, stride=256),
        (1, 1026, 100),
        (1026, 1, 1024),
    ),
    _row("pdist", lambda t, x: t.pdist(x), (1000, 64)),
    *(
        _row(name, run, *shapes, backward=backward)
        for name, run, *shapes in [
            ("cdist", lambda t, x, y: t.cdist(x, y), (1000, 64), (1000, 64)),
            ("grid_sample", _grid_sample, (4, 3, 64, 64), (4, 64, 64, 2)),
            ("embedding_bag", _bags, (10000, 128)),
            ("shared matrix", lambda t, x, y: x @ y, (512, 512), (64, 512, 1)),
        ]
        for backward in (False, True)
    ),
]
