"""The operator table on DTensors. `table 2x2 1/4 [NAME]` runs every fourth row from the second, on a 2x2 mesh."""

import random
import sys
import traceback
import zlib

import evenflame as ef
import evenflame.distributed as dist
from evenflame.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from tests.distributed.programs.checks import say
from tests.table import CASES


def digests(case, tensors):
    return [ef.digest(x) for x in case.outputs_and_gradients(ef, tensors)]


def trials(case, mesh):
    """The first and the last dimension of everything, and then a mixture."""
    rng = random.Random(zlib.crc32(f"{case.name}{mesh.shape}".encode()))
    yield lambda x: [Shard(-at if x.ndim > 1 else 0) for at in range(mesh.ndim)]
    yield lambda x: [Shard(-1)] * mesh.ndim
    yield lambda x: [rng.choice([Replicate(), *map(Shard, range(x.ndim))]) for _ in range(mesh.ndim)]


def main(shape, stride, name=""):
    mesh = init_device_mesh("cpu", [int(size) for size in shape.split("x")])
    first, step = map(int, stride.split("/"))
    dense = [case for case in CASES if not case.name.startswith("sparse_coo_tensor")]  # Its values must be plain.
    cases = [case for case in dense if case.inputs and name in case.name][first::step]
    for case in cases:
        # The others sleep meanwhile, and then find most kernels compiled.
        dist.broadcast_object_list(shared := [None if dist.get_rank() else digests(case, case.tensors(ef))])
        (expected,) = shared
        for choose in trials(case, mesh):
            tensors = [distribute_tensor(x, mesh, choose(x) if x.ndim else None) for x in case.tensors(ef)]
            placements = [x.placements for x in tensors]
            try:
                dist.all_reduce(differs := ef.tensor(digests(case, tensors) != expected))
                if differs:
                    say(f"{case.name} differs with {placements}")
            except Exception:
                say(f"{case.name} fails with {placements}: {traceback.format_exc(-4)}")
    say(f"{len(cases)} rows")


if __name__ == "__main__":
    main(*sys.argv[1:])
