"""Sparse matrices in graph networks, and sparse gradients of embeddings."""

from functools import partial

from benchmarks.workload import Workload

NODES, EDGES = 20_000, 200_000


def adjacency(t, layout):
    matrix = t.sparse_coo_tensor(t.randint(NODES, (2, EDGES)), t.rand(EDGES) / 5, (NODES, NODES)).coalesce()
    return matrix.to_sparse_csr() if layout == "CSR" else matrix


def product(t, layout, width):
    matrix, x = adjacency(t, layout), t.randn(NODES, width)
    return lambda: matrix @ x


def graph_convolution_step(t, layout):
    matrix, x, labels = adjacency(t, layout), t.randn(NODES, 128), t.randint(16, (NODES,))
    first, second = t.nn.Linear(128, 64), t.nn.Linear(64, 16)
    optimizer = t.optim.Adam([*first.parameters(), *second.parameters()])

    def step():
        optimizer.zero_grad()
        scores = t.sparse.mm(matrix, second(t.sparse.mm(matrix, first(x)).relu()))
        (loss := t.nn.functional.cross_entropy(scores, labels)).backward()
        optimizer.step()
        return loss

    return step


def learnt_edges_step(t):
    indices, x = adjacency(t, "COO").indices(), t.randn(NODES, 64, requires_grad=True)
    weights = t.rand(indices.shape[1], requires_grad=True)
    rows = t.sparse_coo_tensor(indices, weights.detach(), (NODES, NODES)).coalesce().to_sparse_csr().crow_indices()
    columns = indices[1].clone()

    def step():
        matrix = t.sparse_csr_tensor(rows, columns, weights, (NODES, NODES))
        return t.autograd.grad(t.sparse.mm(matrix, x, "sum").square().sum(), (weights, x))

    return step


def embedding_step(t, optimizer):
    table, index = t.nn.Embedding(200_000, 64, sparse=True), t.randint(200_000, (256, 16))
    optimizer = getattr(t.optim, optimizer)(table.parameters(), lr=0.01)

    def step():
        optimizer.zero_grad()
        (loss := table(index).square().mean()).backward()
        optimizer.step()
        return loss

    return step


WORKLOADS = [
    *(
        Workload(
            f"sparse {layout} of 200,000 entries times {width} columns", partial(product, layout=layout, width=width)
        )
        for layout, width in (("CSR", 16), ("CSR", 128), ("COO", 64))
    ),
    *(
        Workload(f"sparse {layout} GCN step", partial(graph_convolution_step, layout=layout))
        for layout in ("CSR", "COO")
    ),
    Workload("sparse product with gradients of the entries", learnt_edges_step),
    *(
        Workload(f"sparse embedding step, {name}", partial(embedding_step, optimizer=name))
        for name in ("SparseAdam", "SGD")
    ),
]
