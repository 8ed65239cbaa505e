"""Sparse tensors against their dense equals."""

import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest

import evenflame as ef
from evenflame import nn
from evenflame.testing import assert_close

LAYOUTS = [ef.sparse_coo, ef.sparse_csr, ef.sparse_csc]


def matrix(rows=5, columns=6, seed=0):
    generator = ef.Generator().manual_seed(seed)
    values = ef.randn(rows, columns, generator=generator, dtype=ef.float64)
    return values * (ef.rand(rows, columns, generator=generator) < 0.4)


def with_duplicates(dense):
    """The same matrix, with each entry in two parts and the order reversed."""
    x = dense.to_sparse()
    halves = x.values().flip(0) / 2
    return ef.sparse_coo_tensor(x.indices().flip(1).repeat(1, 2), ef.cat([halves, halves]), dense.shape)


FORMS = {str(layout): lambda x, layout=layout: x.to_sparse(layout=layout) for layout in LAYOUTS}
FORMS["uncoalesced"] = with_duplicates

# Each takes two matrices that are both dense or both sparse.
FUNCTIONS = {
    "add": lambda x, y: x.add(y, alpha=2),
    "sub": lambda x, y: x - y,
    "dense_plus": lambda x, y: x.to_dense() + y,
    "dense_in_place": lambda x, y: x.to_dense().clone().sub_(y, alpha=3),
    "mul": lambda x, y: x * y,
    "mul_broadcast": lambda x, y: x * y.to_dense().sum(0),
    "scale": lambda x, y: -(2 * x) / 3,
    "in_place": lambda x, y: x.clone().mul_(3).add_(y).tanh_(),
    "functions": lambda x, y: (x**2).sin().relu(),
    "t": lambda x, y: x.t(),
    "T": lambda x, y: x.T.float(),
    "sum": lambda x, y: x.sum() + x.sum(0).to_dense() + y.sum(1, keepdim=True).to_dense(),
    "norm": lambda x, y: x.norm(),
    "index_select": lambda x, y: x.index_select(1, ef.tensor([4, 0, 4, 2])),
    "select": lambda x, y: x[2].to_dense() * y[:, 1].to_dense()[0] + x[1, 1],
    "cat": lambda x, y: ef.cat([x, y], 1),
    "stack": lambda x, y: ef.stack([x, y]).permute(2, 0, 1),
    "mm": lambda x, y: x @ y.t(),
    "mm_dense": lambda x, y: ef.mm(x, y.to_dense().T),
    "dense_mm": lambda x, y: x.to_dense() @ y.T,
    "mv": lambda x, y: x @ y.to_dense()[0],
    "matmul_batch": lambda x, y: x @ ef.stack([y.to_dense().T] * 2),
    "bmm": lambda x, y: ef.stack([x, y]).bmm(ef.stack([y, x]).to_dense().mT),
    "addmm": lambda x, y: ef.addmm(x.to_dense()[:, :1], x, y.to_dense().T, beta=2, alpha=3),
    "linear": lambda x, y: nn.functional.linear(x, y.to_dense(), y.to_dense()[:, 0]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_at_the_entries_match_dense_ones(name, form):
    found = []
    for convert in (lambda x: x, FORMS[form]):
        inputs = [matrix(seed=seed).requires_grad_() for seed in range(2)]
        result = FUNCTIONS[name](*map(convert, inputs)).to_dense()
        grads = ef.autograd.grad(result.sin().sum(), inputs, materialize_grads=True)
        found.append([result, *(grad * (x != 0) for grad, x in zip(grads, inputs, strict=True))])
    assert_close(found[1], found[0])


def test_the_parts_of_each_layout():
    dense = ef.tensor([[0, 1, 0], [2, 0, 3]])
    coo, csr, csc = (dense.to_sparse(layout=layout) for layout in LAYOUTS)
    assert (coo.indices().tolist(), coo.values().tolist()) == ([[0, 1, 1], [1, 0, 2]], [1, 2, 3])
    assert (csr.crow_indices().tolist(), csr.col_indices().tolist()) == ([0, 1, 3], [1, 0, 2])
    assert (csc.ccol_indices().tolist(), csc.row_indices().tolist()) == ([0, 1, 2, 3], [1, 0, 1])
    assert [(x.is_sparse, x.is_sparse_csr) for x in (coo, csr, dense)] == [(True, False), (False, True), (False, False)]
    assert csr.t().layout is ef.sparse_csc and (csr @ dense.T).tolist() == [[1, 0], [0, 13]]
    assert repr(coo.float()) == (
        "tensor(indices=tensor([[0, 1, 1],\n                       [1, 0, 2]]),\n"
        "       values=tensor([1., 2., 3.]),\n       size=(2, 3), nnz=3, layout=torch.sparse_coo)"
    )
    assert ef.mm(coo, dense.T, out=ef.empty(0, dtype=ef.int64)).tolist() == [[1, 0], [0, 13]]
    hybrid = dense.to_sparse(1)
    assert (hybrid.sparse_dim(), hybrid.dense_dim(), hybrid.sum(1).to_dense().tolist()) == (1, 1, [1, 5])
    assert ef.zeros(2, 3, layout=ef.sparse_csr).crow_indices().tolist() == [0, 0, 0]


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16, ef.complex64])
def test_every_layout_and_thread_count_gives_a_product_the_same_bits(dtype):
    dense, x, before = matrix(300, 200).to(dtype), matrix(200, 70, 1).to(dtype), ef.get_num_threads()
    digests = set()
    try:
        for threads, layout in zip([1, 3, 2, 1], [*LAYOUTS, ef.sparse_csc], strict=True):
            ef.set_num_threads(threads)
            digests.add(ef.digest(product := dense.to_sparse(layout=layout) @ x))
    finally:
        ef.set_num_threads(before)
    assert len(digests) == 1
    assert_close(product, dense @ x, rtol=1e-2 if dtype is ef.bfloat16 else 1e-5, atol=1e-4)


def test_reductions_of_products_and_sampled_products():
    dense, x = matrix(), matrix(6, 3, 1)
    terms = np.ma.masked_array(dense.numpy()[:, :, None] * x.numpy(), np.repeat(dense.numpy()[:, :, None] == 0, 3, 2))
    for reduce, expected in {"mean": terms.mean(1), "amax": terms.max(1), "amin": terms.min(1)}.items():
        assert_close(ef.sparse.mm(dense.to_sparse_csr(), x, reduce), ef.tensor(expected.filled(0)))
    left, right = matrix(5, 37, 2).requires_grad_(), matrix(37, 6, 3).requires_grad_()

    def sampled(left, right):
        return ef.sparse.sampled_addmm(dense.to_sparse_csr(), left, right, beta=2).to_dense()

    assert_close(sampled(left, right), 2 * dense + (left @ right) * (dense != 0))
    assert ef.autograd.gradcheck(sampled, (left, right))


def test_a_sparse_leaf_gets_its_gradient_as_in_pytorch_and_can_be_trained():
    dense, x = matrix(), matrix(6, 3, 1)
    weight = nn.Parameter(dense.to_sparse())
    whole = ef.ones(5, 3, dtype=ef.float64) @ x.T
    assert_close(ef.autograd.grad(ef.mm(weight, x).sum(), weight)[0], whole)
    for _ in range(2):
        ef.sparse.mm(weight, x).sum().backward()
    assert weight.grad.is_sparse
    ef.optim.SGD([weight], lr=0.25).step()
    assert_close(weight.to_dense(), dense - 0.5 * whole * (dense != 0))


def test_a_module_converts_copies_and_loads_its_sparse_buffers():
    module = nn.Module()
    module.register_buffer("adjacency", matrix().to_sparse_csr())
    twin = copy.deepcopy(module).float()
    twin.adjacency.zero_()
    twin.load_state_dict(module.state_dict())
    assert_close(twin.adjacency.to_dense(), matrix().float())


def test_overwritten_indices_are_noticed():
    indices = ef.tensor([[0, 1], [0, 1]])
    x = ef.sparse_coo_tensor(indices, [1.0, 2.0], (2, 2))
    assert (x @ ef.tensor([1.0, 10.0])).tolist() == [1, 20]
    indices[1] = ef.tensor([1, 0])
    assert (x @ ef.tensor([1.0, 10.0])).tolist() == [10, 2]
    indices[1, 0] = 7
    with pytest.raises(RuntimeError, match="index 7 is out of bounds"):
        x @ ef.ones(2)
    csr = ef.eye(2).to_sparse_csr()
    csr @ ef.ones(2)
    csr.col_indices().numpy()[1] = 1 << 40
    with pytest.raises(RuntimeError, match="out of bounds"):
        csr @ ef.ones(2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ef.sparse_coo_tensor([[0, 2]], [1, 2], (2,)), "index 2 is out of bounds"),
        (lambda: ef.sparse_coo_tensor([[-1]], [1], (2,)), "index -1 is out of bounds"),
        (lambda: ef.sparse_coo_tensor([[0]], [1, 2], (2,)), "indices for 1 values"),
        (lambda: ef.sparse_csr_tensor([0, 2, 1], [0], [1], (2, 2)), "rise from 0"),
        (lambda: ef.sparse_csr_tensor([0, 2], [1, 0], [1, 2], check_invariants=True), "sorted and distinct"),
        (lambda: with_duplicates(matrix()).values(), "coalesce"),
        (lambda: matrix().to_sparse().exp(), "exp: not implemented for torch.sparse_coo"),
        (lambda: ef.randn_like(matrix().to_sparse()), "randn_like: not implemented"),
        (lambda: matrix().to_sparse() + 1, "not implemented"),
        (lambda: matrix().to_sparse().numpy(), "to_dense"),
        (lambda: matrix().to_sparse().view(-1), "not implemented"),
        (lambda: matrix().values(), "expected a sparse tensor"),
    ],
)
def test_what_cannot_be_done_is_refused(call, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        call()


def trained(optimizer, *, sparse, bag=False, padding_idx=None):
    ef.manual_seed(0)
    table = (nn.EmbeddingBag if bag else nn.Embedding)(20, 5, sparse=sparse, padding_idx=padding_idx)
    step = optimizer(table.parameters())
    for _ in range(4):
        step.zero_grad()
        table(ef.randint(12, (3, 4))).square().sum().backward()
        assert table.weight.grad.is_sparse == sparse
        step.step()
    return table.weight


@pytest.mark.parametrize("options", [{}, {"bag": True}, {"padding_idx": 3}, {"bag": True, "padding_idx": 3}], ids=str)
@pytest.mark.parametrize(
    "optimizer", [lambda x: ef.optim.SGD(x, 0.1), lambda x: ef.optim.SGD(x, 0.1, 0.9), ef.optim.Adagrad]
)
def test_sparse_gradients_train_to_the_bits_of_dense_ones(optimizer, options):
    assert ef.equal(trained(optimizer, sparse=True, **options), trained(optimizer, sparse=False, **options))


def test_sparse_adam_leaves_the_rows_without_a_gradient_alone():
    table = nn.Embedding.from_pretrained(ef.zeros(3, 1), freeze=False, sparse=True)
    optimizer = ef.optim.SparseAdam(table.parameters(), lr=0.1, betas=(0.5, 0.75))
    for rows in ([0, 0, 1], [1]):
        optimizer.zero_grad()
        table(ef.tensor(rows)).sum().backward()
        optimizer.step()
    # A steady gradient moves its row by the learning rate at each step.
    assert_close(table.weight.detach(), ef.tensor([[-0.1], [-0.2], [0]]))
    assert optimizer.state[table.weight]["exp_avg"].tolist() == [[1], [0.75], [0]]
    with pytest.raises(RuntimeError, match="Adam does not support sparse gradients"):
        ef.optim.Adam(table.parameters()).step()
    table.weight.grad = ef.ones(3, 1)
    with pytest.raises(RuntimeError, match="dense gradients"):
        optimizer.step()


def test_sparse_and_dense_gradients_of_one_table_add_up_and_can_be_clipped():
    table = nn.Embedding(4, 2, sparse=True)
    for _ in range(2):
        table(ef.tensor([1, 1])).sum().backward()
    assert_close(nn.utils.clip_grad_norm_(table.parameters(), 1), ef.tensor(32**0.5))
    assert_close(table.weight.grad.to_dense()[1], ef.full((2,), 0.5**0.5))
    table.zero_grad()
    (table(ef.tensor([1])).sum() + table.weight.sum()).backward()
    assert table.weight.grad[:, 0].tolist() == [1, 2, 1, 1]


@pytest.mark.parametrize("is_argument", [False, True])
def test_compiled_graph_networks_keep_their_bits_and_see_new_graphs(is_argument):
    table, state = nn.Embedding(6, 4, sparse=True), {}

    def loss(*given):
        return ef.sparse.mm(*given or [state["graph"]], table(ef.arange(6))).relu().square().sum()

    compiled = ef.compile(loss)
    for seed in (0, 0, 0, 0, 1, 1, 1, 2):
        if state.get("seed") != seed:
            state.update(seed=seed, graph=with_duplicates(matrix(seed=seed).float()))
        state["graph"].mul_(2)
        results = [run(*[state["graph"]] * is_argument) for run in (loss, compiled)]
        assert len({ef.digest([x, ef.autograd.grad(x, table.weight)]) for x in results}) == 1


@pytest.mark.parametrize("form", FORMS)
def test_pickles_and_checkpoints_keep_layout_and_entries(form):
    x = FORMS[form](matrix()).requires_grad_()
    x.note = "kept"
    loaded = passed(ef, ef, [x, nn.Parameter(x)])
    assert isinstance(loaded[1], nn.Parameter) and loaded[0].note == "kept"
    for twin in (pickle.loads(pickle.dumps(x)), *loaded):
        assert (twin.layout, twin._nnz(), twin.requires_grad) == (x.layout, x._nnz(), True)
        assert ef.equal(twin.to_dense(), matrix())


def passed(writer, reader, x):
    writer.save(x, file := io.BytesIO())
    return reader.load(io.BytesIO(file.getvalue()))


def test_a_pickle_of_version_1_opens():
    coo, csr = pickle.loads((Path(__file__).parents[1] / "fixtures" / "sparse_v1.pickle").read_bytes())
    assert (coo.layout, csr.layout) == (ef.sparse_coo, ef.sparse_csr)
    assert coo.to_dense().tolist() == csr.to_dense().tolist() == [[0, 1], [2, 3]]


def test_a_checkpoint_with_an_index_out_of_bounds_is_refused():
    x = ef.eye(2).to_sparse()
    x._indices()[1, 1] = 9
    with pytest.raises(ef.serialization.CheckpointError, match="index 9 is out of bounds"):
        passed(ef, ef, x)


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore:.*[Ss]parse")
def test_pytorch_reads_our_checkpoints_and_resumes_sparse_adam_and_we_do_its(torch):
    def stepped(t, state=None):
        table = t.nn.Embedding.from_pretrained(t.arange(8.0).view(4, 2), freeze=False, sparse=True)
        optimizer = t.optim.SparseAdam(table.parameters(), lr=0.1, eps=1e-3)
        optimizer.load_state_dict(state or optimizer.state_dict())
        for rows in ([0, 2, 2], [1, 2]):
            optimizer.zero_grad()
            table(t.tensor(rows)).square().sum().backward()
            optimizer.step()
        return table.weight.detach().numpy(), optimizer.state_dict()

    for writer, reader in ((ef, torch), (torch, ef)):
        dense = writer.tensor(matrix().tolist())
        for x in (dense.to_sparse(), dense.to_sparse(1), dense.to_sparse_csr(), dense.to_sparse_csc()):
            read = passed(writer, reader, x)
            assert (str(read.layout), read.to_dense().tolist()) == (str(x.layout), dense.tolist())
        state = stepped(writer)[1]
        resumed = stepped(reader, passed(writer, reader, state))[0]
        np.testing.assert_allclose(resumed, stepped(writer, state)[0], rtol=1e-5)
