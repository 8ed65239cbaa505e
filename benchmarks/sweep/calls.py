"""The calls of the sweep, as expressions in the names of `inputs`. Operators of a usual form are found by trying."""

import contextlib
import inspect
import re
import warnings

from benchmarks.sweep.inputs import TINY, Inputs

WRITTEN_OUT = """
x + v; x + u[:, None]; x * 2; 1 - x; x ** 2; p ** 0.5; p ** y; 2 ** x; x > 0; i // 3; i % 7; x[:, 1:] + y[:, :-1]
x.clamp(-1, 1); x.clamp(min=0); t.where(mask, x, y); t.where(mask, x, 0.0); x.masked_fill(mask, 0); t.lerp(x, y, 0.3)
x.half(); x.bfloat16(); x.double(); x.long(); i.float(); mask.float(); x.clone(); x.contiguous(); x.t().contiguous()
x.view(-1) if x.is_contiguous() else x.reshape(-1); x.reshape(c, r); x.unsqueeze(0); x.permute(1, 0); x.transpose(0, 1)
v.expand(r, c); x.movedim(0, 1); x.unflatten(1, (2, -1)); x.narrow(1, 1, 3); x.select(0, 1); x.unfold(1, 4, 2)
x.split(c // 2, 1); x.chunk(2); x.tensor_split(3, 1); few.unbind(); x.diagonal(); x.as_strided((2, 2), (1, 1)); x[1]
x[:, 1]; x[1:3]; x[None, ..., ::2]; x[1, 2]; x[rows]; x[:, labels[:c]]; x[rows, labels]; x[mask]; x[u > 0]; x[[0, 2]]
x.index_select(0, rows); x.index_select(1, labels[:c]); x.gather(1, i); x.gather(0, i % r); x.take(places)
x.take_along_dim(i, 1); x.masked_select(mask); mask.nonzero(); t.where(mask); x.masked_scatter(mask, y)
x.scatter(1, i, y); x.scatter(1, labels[:, None], 1.0); x.scatter_add(1, i, y)
x.scatter_add(0, rows[:, None].expand(r, c), y); x.scatter_reduce(1, i, y, "amax"); x.scatter_reduce(1, i, y, "mean")
x.index_reduce(0, rows, y, "amax"); x.index_add(0, rows, y); x.index_copy(0, t.arange(r), y); x.index_fill(0, rows, 1.0)
x.index_put((rows, labels), u); x.index_put((rows,), y, accumulate=True); x.put(places[:c], v)
x.select_scatter(v, 0, 1); x.slice_scatter(y[:2], 0, 0, 2); t.cat([x, y]); t.cat([x, y], 1); t.stack([x, y])
t.stack([x, y], -1); t.hstack([x, y]); t.vstack([x, y]); t.dstack([x, y]); t.column_stack([u, u]); x.repeat(2, 2)
x.tile(2); x.repeat_interleave(2, 0); x.repeat_interleave(2, 1); x.repeat_interleave(labels % 3, 0); x.flip(0)
x.flip(1); x.roll(1, 0); x.roll(3, 1); x.rot90(); t.meshgrid(u, v, indexing="ij"); t.diag(points[:, 0])
t.diag_embed(points[:8]); t.block_diag(few, few); t.kron(x, y[:2, :2]); t.cartesian_prod(u, v); t.zeros(r, c)
t.ones(r, c); t.full((r, c), 2.0); t.empty(r, c); t.arange(r * c); t.linspace(0, 1, r * c); t.eye(r, c)
t.logspace(0, 1, r * c); t.full_like(x, 2); x.new_zeros(r, c); t.hann_window(r * c); t.tril_indices(r, c); t.rand(r, c)
t.randn(r, c); t.randint(10, (r, c)); t.randperm(r * c); t.normal(x, p); t.bernoulli(p); t.poisson(p); p.multinomial(1)
p.multinomial(4); p.multinomial(4, True); t.empty(r, c).exponential_(); F.dropout(x, 0.1); F.dropout2d(image); x.topk(4)
x.topk(2, 0); x.kthvalue(2); x.quantile(0.3, 1); x.max(1); x.max(0); x.min(1); i.unique(); i.unique(return_inverse=True)
i.unique_consecutive(); t.unique(i[:, :2], dim=0); places.bincount(); x.histc(32); t.histogram(x, 32)
t.bucketize(x, edges); t.searchsorted(edges, x); t.isin(i, labels); x.norm(); x.norm(dim=1); x.norm(1, 0)
x.renorm(2, 0, 1); x.dist(y); t.equal(x, x); t.allclose(x, y); x.diff(); t.gradient(x); t.trapezoid(x); t.cov(points)
t.corrcoef(points); x.trace(); x @ weight.t(); x @ v; u @ x; few @ x.t(); t.dot(v, w); t.outer(u, v); a @ b
F.linear(x, weight, weight[:, 0]); t.addmm(x[:, :1], x, weight.t()); t.addmv(u, x, v); t.addr(x, u, v)
t.bmm(heads[0], heads[0].mT); heads @ heads.mT; t.einsum("ij,ij->i", x, y); t.einsum("bhqd,bhkd->bhqk", heads, heads)
t.tensordot(x, y, 2); t.inner(x, few); linalg.vecdot(x, y); linalg.cross(x[:, :3], y[:, :3]); t.cdist(points, points)
t.cdist(points, points, 1); t.pdist(points); F.cosine_similarity(x, y); F.pairwise_distance(x, y); F.normalize(x)
F.bilinear(points, points, heads[0, :, :1].mT * points[0]); linalg.inv(spd); linalg.solve(spd, b); linalg.cholesky(spd)
linalg.qr(a); linalg.svd(a); linalg.svdvals(a); linalg.eigh(spd); linalg.eigvalsh(spd); linalg.eigvals(a)
linalg.lstsq(spd, b).solution; linalg.pinv(spd); linalg.det(a / 8); linalg.slogdet(a); linalg.lu_factor(a)
linalg.solve_triangular(lower, b, upper=False); t.cholesky_solve(b, lower); linalg.matrix_exp(a / 8)
linalg.matrix_power(a / 8, 5); linalg.matrix_rank(a); linalg.matrix_norm(x); linalg.vector_norm(x, dim=1); t.logdet(spd)
fft.rfft(x); fft.fft(x); fft.irfft(x); fft.rfft(x, dim=0); fft.fft2(x); fft.rfft2(x); fft.fftshift(x)
fft.rfft(x[:, 1:])
t.stft(clip.flatten(), 16 if r < 8 else 400, window=t.ones(16 if r < 8 else 400), return_complex=True)
F.conv1d(clip, filters1, scale, padding=1); F.conv2d(image, filters2, scale, padding=1)
F.conv3d(volume, filters3, padding=1); F.conv2d(image, filters2, stride=2)
F.conv2d(image, filters2[:, :1], groups=len(scale)); F.conv2d(image, filters2[..., :1, :1])
F.conv_transpose1d(clip, filters1, stride=2); F.conv_transpose2d(image, filters2, stride=2)
F.conv_transpose3d(volume, filters3); F.max_pool1d(clip, 2); F.max_pool2d(image, 3, 2, 1); F.max_pool3d(volume, 2)
F.avg_pool1d(clip, 2); F.avg_pool2d(image, 2); F.avg_pool3d(volume, 2); F.adaptive_avg_pool2d(image, 1)
F.adaptive_avg_pool2d(image, 3); F.adaptive_max_pool2d(image, 3); F.adaptive_avg_pool1d(clip, 3)
F.lp_pool2d(image, 2, 2); F.max_unpool2d(*F.max_pool2d(image, 2, return_indices=True), 2, output_size=image.shape)
F.interpolate(image, scale_factor=2); F.interpolate(image, scale_factor=2, mode="bilinear")
F.interpolate(clip, scale_factor=2, mode="linear"); F.interpolate(image, scale_factor=1.5, mode="bicubic")
F.interpolate(image, scale_factor=0.5, mode="bilinear", antialias=True); F.grid_sample(image, grid, align_corners=False)
F.affine_grid(x[:4, :3].reshape(2, 2, 3), image.shape, False); F.pad(x, (1, 1)); F.pad(image, (1, 1, 1, 1), "reflect")
F.pad(image, (1, 1, 1, 1), "replicate"); F.pad(clip, (2, 2), "circular"); F.unfold(image, 3)
F.fold(clip[..., :4], 3, 2); F.pixel_shuffle(image, 2); F.pixel_unshuffle(image[..., :4, :4], 2)
F.channel_shuffle(image, 2); F.layer_norm(x, (c,), v, w); F.rms_norm(x, (c,), v); F.group_norm(image, 2, scale, scale)
F.instance_norm(image); F.batch_norm(image, None, None, scale, scale, True); F.batch_norm(x, None, None, v, w, True)
F.local_response_norm(image, 3); F.batch_norm(image, scale.detach(), scale.detach().abs(), scale, scale)
F.prelu(image, scale); F.threshold(x, 0.1, 0.0); F.gelu(x, approximate="tanh"); F.gumbel_softmax(x)
F.scaled_dot_product_attention(heads, heads, heads, is_causal=True); F.embedding(rows, x); F.embedding(i[:8, :8] % r, x)
F.embedding_bag(rows.view(-1, 1).expand(-1, 4), x); F.one_hot(labels, c); F.cross_entropy(x, labels)
F.cross_entropy(x, labels, label_smoothing=0.1); F.cross_entropy(x, q); F.nll_loss(x, labels)
F.binary_cross_entropy(p, q); F.binary_cross_entropy_with_logits(x, q); F.kl_div(x, q, reduction="sum")
F.gaussian_nll_loss(x, y, p); F.multi_margin_loss(x, labels)
F.multilabel_margin_loss(points, i[: len(points), : points.shape[1]] % points.shape[1] - 1)
F.multilabel_soft_margin_loss(x, q); F.cosine_embedding_loss(x, y, signs); F.margin_ranking_loss(u, u, signs)
F.ctc_loss(x.log_softmax(1)[:, None], labels[None, : min(r // 4, 64)].clamp(min=1), [r], [min(r // 4, 64)])
t.polygamma(1, p); t.mvlgamma(p + 2, 2); x.round(decimals=2); t.view_as_real(t.complex(x, y) * t.polar(p, y))
t.complex(x, y).abs(); t.addbmm(points[:1, :1], heads[0], heads[0].mT); t.baddbmm(points[:1, :1], heads[0], heads[0].mT)
t.sqrt(p); t.rsqrt(p); F.relu(x); F.relu6(x); F.elu(x); F.celu(x); F.selu(x); F.silu(x); F.softplus(x); F.leaky_relu(x)
F.glu(x); F.rrelu(x, training=True); F.alpha_dropout(x, 0.1, True); t.bitwise_not(i); t.cholesky_inverse(lower)
linalg.lu(a); linalg.cond(a); linalg.multi_dot([a.flatten(0, -2), weight[:, :1].expand(-1, 4)[: a.shape[-1]], x[:4]])
t.combinations(points[:, 0]); t.vander(u, 4); t.nanquantile(x, 0.3, 1); t.unravel_index(places, (r, c))
t.randint_like(i, 10); t.hamming_window(r * c); t.kaiser_window(r * c); F.poisson_nll_loss(x, p)
F.adaptive_max_pool1d(clip, 3); F.adaptive_avg_pool3d(volume, 2); F.fractional_max_pool2d(image, 2, output_size=2)
fft.ifft(x); fft.fftn(volume); fft.irfft2(x); t.diagonal_scatter(x, x.diagonal()); t.histogramdd(x[:, :2], [4, 4])[0]
t.lstm_cell(points, [points, points], *[points[:1].expand(4 * points.shape[1], -1)] * 2)
t.gru_cell(points, points, *[points[:1].expand(3 * points.shape[1], -1)] * 2)
"""

IDIOMS = {
    "reading elements one by one": "[x[at, 3].item() for at in range(100)]",
    "iterating over rows": "[row for row in x]",
    "iterating over numbers": "[float(number) for number in v]",
    "tolist": "few.tolist()",
    "numpy and back": "t.from_numpy(x.numpy())",
    "a tensor from a list": "t.tensor([[1.0, 2.0, 3.0]] * 100)",
    "a tensor from a number": "t.tensor(0.5)",
    "branching on a value": "1 if v[0] > 0 else 0",
    "shape arithmetic": "x.size(0) * x.shape[-1] * x.dim() * x.numel() * len(x)",
    "writing elements one by one": "[large.__setitem__((at, 3), 1.0) for at in range(100)]",
    "writing rows one by one": "[large.__setitem__(at, v) for at in range(100)]",
    "writing columns one by one": "[large.__setitem__((slice(512), at), v) for at in range(100)]",
    "adding to rows one by one": "[large[at].add_(v) for at in range(100)]",
    "writing rows of NumPy's memory": "[borrowed.__setitem__(at, v) for at in range(100)]",
    "writing rows by index": "large.__setitem__(rows[:4], x[:4])",
    "writing under a mask": "y.__setitem__(mask, 0.0)",
    "a small index_put_": "large.index_put_((rows[:4], labels[:4]), v[:4], accumulate=True)",
    "a small index_put_, transposed": "large.t().index_put_((labels[:4], rows[:4]), v[:4])",
    "a small index_add_ in bfloat16": "narrow.index_add_(0, rows[:4], narrow[-4:].clone())",
    "a small index_put_, strided": "large[:, ::2].index_put_((rows[:4],), x[:4, :256])",
    "a small index_put_ in NumPy's memory": "borrowed.index_put_((rows[:4],), x[:4])",
    "a small index_fill_": "large.index_fill_(0, rows[:4], 1.0)",
    "a small index_add_": "large.index_add_(0, rows[:4], x[:4])",
    "a small index_copy_": "large.index_copy_(0, rows[:4], x[:4])",
    "a small index_reduce_": "large.index_reduce_(0, rows[:4], x[:4], 'amax')",
    "a small scatter_": "large.scatter_(1, i[:4, :4], x[:4, :4])",
    "a small scatter_add_": "large.scatter_add_(1, i[:4, :4], x[:4, :4])",
    "a small scatter_reduce_": "large.scatter_reduce_(1, i[:4, :4], x[:4, :4], 'amax')",
    "a small scatter_reduce_ by mean": "large.scatter_reduce_(1, i[:4, :4], x[:4, :4], 'mean', include_self=False)",
    "a small put_": "large.put_(places[:4], v[:4])",
    "fill_diagonal_": "large.fill_diagonal_(1.0)",
    "relu_, clamp_ and zero_": "y.relu_().clamp_(0, 1).zero_()",
    "a running average": "v.mul_(0.9).add_(w, alpha=0.1)",
    "stack of 2000 vectors": "t.stack(vectors)",
    "stack of 2000 numbers": "t.stack(numbers)",
    "cat of 2000 vectors": "t.cat(vectors)",
    "sum of 2000 vectors": "sum(vectors)",
    "cat of ragged pieces": "t.cat(shuffled(ragged))",
    "pad_sequence": "nn.utils.rnn.pad_sequence(shuffled(ragged)[:64], batch_first=True)",
    "pack_sequence": "nn.utils.rnn.pack_sequence(shuffled(ragged)[:64], enforce_sorted=False).data",
    "split into ragged pieces": "large.split(shuffled([*range(1, 90), 91]))",
    "a growing slice": "large[: next(growing), :16].sum()",
    "a growing cat": "t.cat([large[: next(growing), :16], x[:1, :16]])",
    "a mask whose result changes size": "(large[:, 0][large[:, 1] > next(growing) / 4096] * 2).mean()",
    "a small model on new lengths": "encoder(large[None, : next(growing) // 16 + 1, :64])",
    "a small MLP": "mlp(x[:8, :64])",
    "a small MLP, backward": "mlp(x[:8, :64]).sum().backward()",
    "clip_grad_norm_": "nn.utils.clip_grad_norm_(trained, 1.0)",
    "collating a batch": "t.utils.data.default_collate([(vector, 3) for vector in vectors[:64]])",
    "sampling a token": "t.multinomial((large[:64].flatten() / 0.8).softmax(-1), 1).item()",
    "a categorical policy": "(lambda d: d.log_prob(d.sample()))(t.distributions.Categorical(logits=x[:8, :8]))",
}

_FORMS = ("{f}(x)", "{f}(x, y)", "{f}(i, j)", "{f}(x, y, z)")
_NEEDS_FRACTIONS = re.compile(
    r"log(?!ical|add|sum|cum|_|sig)|sqrt|a(rc)?(cos|sin|tanh)|erfinv|ndtri|gamma|psi|entr|binomial|xlog|pow|bessel_[ky]"
)
_NOT_SWEPT = re.compile(
    r"_$|^_|^(is_(?!nonzero)|set_|get_|sym_|use_|manual_|initial_)|^(seed|save|load|compile|digest|typename|tensor|range)$"
)
_SAME_WORK = (
    "eig|svd|lu|qr|ldl|chol|inv|det|solve|rank|cond|matrix|lstsq|householder|orgqr|ormqr|vander|diag|combinations|fft"
)


def _results(value):
    return [x for item in value for x in _results(item)] if isinstance(value, (tuple, list)) else [value]


def _works(t, call):
    """Whether it runs, and its result is not so much larger than its operands that a large one would be absurd."""
    inputs = Inputs(t, TINY._replace(rows=6, columns=10))
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        results = _results(eval(call, {}, inputs))
        return len(results) <= 3 and all(x.numel() <= 180 and x.shape[-2:] not in ((6, 6), (10, 10)) for x in results)
    return False


def operator_calls(ours, peer):
    """Every call, and the names of the public operators that none of them uses."""
    calls = [call.strip() for line in WRITTEN_OUT.strip().splitlines() for call in line.split(";")]
    covered, left_out, seen = set(re.findall(r"\.(\w+)\(", WRITTEN_OUT)), [], set()
    for prefix in ("t", "F", "special", "linalg", "fft"):
        namespace, theirs = (Inputs(t, TINY)[prefix] for t in (ours, peer))
        for name in sorted(namespace.__all__ if prefix != "t" else dir(namespace)):
            function = getattr(namespace, name)
            if not inspect.isfunction(function) or _NOT_SWEPT.search(name) or not hasattr(theirs, name):
                continue
            if name in covered or id(function) in seen:
                continue
            seen.add(id(function))
            forms = [form.format(f=f"{prefix}.{name}") for form in _FORMS]
            if _NEEDS_FRACTIONS.search(name):
                forms = [re.sub(r"\(x(, y)?", lambda match: "(p, q" if match[1] else "(p", form) for form in forms]
            found = (
                [] if re.search(_SAME_WORK, name) and "erf" not in name else [x for x in forms if _works(peer, x)][:1]
            )
            if "dim" in inspect.signature(function).parameters and not re.search(_SAME_WORK, name):
                along = [f"{forms[0][:-1]}, dim={dim})" for dim in (0, 1)]
                found = [*(found if prefix == "t" else []), *(x for x in along if _works(peer, x))]
            calls += found
            left_out += [] if found else [f"{prefix}.{name}"]
    return calls, left_out
