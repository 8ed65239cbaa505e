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


def sampled_product(t):
    matrix, left, right = adjacency(t, "CSR"), t.randn(NODES, 64), t.randn(NODES, 64)
    return lambda: t.sparse.sampled_addmm(matrix, left, right.T).values()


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
    Workload("sparse sampled_addmm of 64 terms", sampled_product),
    *(
        Workload(f"sparse embedding step, {name}", partial(embedding_step, optimizer=name))
        for name in ("SparseAdam", "SGD")
    ),
]
