"""Matrix products."""

import importlib
import random
from typing import NamedTuple

import numpy as np

from benchmarks.same_inputs import shared_randomness
from benchmarks.workload import Workload

AWKWARD_COUNT = 100
AWKWARD_FLOPS = 2e6, 1e9


class Product(NamedTuple):
    rows: int
    depth: int
    columns: int
    as_linear: bool = False
    left_transposed: bool = False
    batch: tuple[int, ...] = ()

    def __str__(self):
        form = " as linear" * self.as_linear + ", left transposed" * self.left_transposed
        return f"matmul {'x'.join(map(str, (*self.batch, *self[:3])))}{form}"

    @property
    def flops(self):
        return 2 * int(np.prod((*self.batch, *self[:3])))

    @property
    def traffic(self):
        return 4 * int(np.prod(self.batch)) * (self.depth * (self.rows + self.columns) + self.rows * self.columns)

    def operands(self, draw):
        left = draw(*self.batch, self.depth, self.rows).mT if self.left_transposed else draw(*self.batch, *self[:2])
        return left, draw(self.columns, self.depth) if self.as_linear else draw(*self.batch, *self[1:3])

    def setup(self, t):
        left, right = self.operands(t.rand)
        multiply = t.nn.functional.linear if self.as_linear else t.matmul
        return lambda: multiply(left, right)

    def in_numpy(self, threads):
        evenflame = importlib.import_module("evenflame")
        with shared_randomness(evenflame):
            left, right = (x.numpy().copy(order="K") for x in self.operands(evenflame.rand))
        return lambda: left @ (right.T if self.as_linear else right)

    def share_on_one_thread(self, threads):
        evenflame = importlib.import_module("evenflame")
        evenflame.set_num_threads(1)
        return self._replace(rows=self.rows // threads).setup(evenflame)


def awkward_products():
    draw, products = random.Random(0), {}
    while len(products) < AWKWARD_COUNT:
        sizes = (draw.randint(1, draw.choice([8, 70, 500, 4000])) for _ in range(3))
        as_linear, left_transposed = draw.random() < 0.4, draw.random() < 0.25
        batch = () if as_linear or draw.random() < 0.7 else (draw.randint(2, 50),)
        product = Product(*sizes, as_linear, left_transposed, batch)
        if AWKWARD_FLOPS[0] <= product.flops <= AWKWARD_FLOPS[1]:
            products[product] = None
    return list(products)


COMMON = [
    Product(1024, 1024, 1024),
    Product(128, 768, 3072),
    Product(128, 768, 3072, as_linear=True),
    Product(1, 4096, 4096, as_linear=True),
    Product(257, 513, 129),
]
LARGE = Product(2048, 2048, 2048)

WORKLOADS = [
    *(
        Workload(str(x), x.setup, target=0.9, peer_setups={"numpy": x.in_numpy}, flops=x.flops, traffic=x.traffic)
        for x in (*COMMON, LARGE)
    ),
    # 0.9 of perfect scaling is 1.8x from one thread to two.
    Workload(
        f"{LARGE} against perfect scaling",
        LARGE.setup,
        target=0.9,
        peers=(),
        peer_setups={"one thread's share": LARGE.share_on_one_thread},
        tolerance=None,
    ),
    *(Workload(f"awkward {x}", x.setup, target=0.7, flops=x.flops, group="awkward shapes") for x in awkward_products()),
]
