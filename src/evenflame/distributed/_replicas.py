"""DistributedDataParallel: a whole model on every rank, local batches, and averaged gradients."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from evenflame._core.grad_mode import no_grad
from evenflame._core.modes import modes
from evenflame._core.operators import ops
from evenflame._core.pytree import tensors_in
from evenflame._core.tensor import Tensor
from evenflame.distributed._algorithms import ReduceOp
from evenflame.distributed._collectives import all_reduce, broadcast
from evenflame.distributed._groups import world
from evenflame.distributed._objects import from_everyone
from evenflame.nn.modules.module import Module

_SMALLEST_SENT_ALONE = 1 << 16


def _collectively(collective: Callable[[Tensor], Any], tensors: Sequence[Tensor]) -> None:
    """Apply an in-place collective to each tensor. Small ones travel together."""
    small: dict[Any, list[Tensor]] = {}
    with no_grad():
        for x in tensors:
            if x.nbytes < _SMALLEST_SENT_ALONE:
                small.setdefault(x.dtype, []).append(x)
            else:
                collective(x)
        for alike in small.values():
            collective(joined := ops.cat([x.reshape(-1) for x in alike]))
            for x, part in zip(alike, joined.split([x.numel() for x in alike]), strict=True):
                x.data.copy_(part.view(x.shape))


class DistributedDataParallel(Module):
    """Starts `module` from the first rank's state, and averages its gradients over the ranks after each backward pass.

    A run repeats exactly on the same number of ranks. `shard_batch` gives the same bits on any number.
    Parameters that some rank did not use are always allowed, and the tuning of buckets changes no result.
    """

    __module__ = "evenflame.nn.parallel"

    def __init__(
        self,
        module: Module,
        device_ids: Any = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        *,
        device_mesh: Any = None,
    ) -> None:
        super().__init__()
        if device_ids or output_device is not None:
            raise ValueError("DistributedDataParallel: device_ids and output_device name GPUs, and must be None.")
        if not any(x.requires_grad for x in module.parameters()):
            raise RuntimeError("DistributedDataParallel is not needed for a module with no parameter to train.")
        if process_group is not None and device_mesh is not None:
            raise RuntimeError("DistributedDataParallel takes a process_group or a device_mesh, not both.")
        self.module, self.broadcast_buffers, self.require_backward_grad_sync = module, broadcast_buffers, True
        self.process_group = process_group or (device_mesh.get_group() if device_mesh else world())
        self._buffers_are_due = True
        if init_sync:
            self._check_alike()
            self._broadcast([*module.parameters(), *(module.buffers() if broadcast_buffers else ())])

    def _check_alike(self) -> None:
        shapes = [repr(x._type) for x in self.module.parameters()]
        summary = len(shapes), hashlib.sha256(repr(shapes).encode()).digest()
        found = from_everyone(self.process_group, summary, "DistributedDataParallel")
        if odd := [rank for rank, other in enumerate(found) if other != found[0]]:
            raise RuntimeError(
                f"DistributedDataParallel: the {found[odd[0]][0]} parameters of rank {odd[0]} differ in number, "
                f"shape or dtype from the {found[0][0]} of rank 0."
            )

    def _broadcast(self, tensors: Sequence[Tensor]) -> None:
        _collectively(lambda x: broadcast(x, group=self.process_group, group_src=0), tensors)

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        if self.broadcast_buffers and self._buffers_are_due:
            self._broadcast(list(self.module.buffers()))
        output = self.module(*inputs, **keywords)
        # So a rank can evaluate on its own, once all have made one such call.
        self._buffers_are_due = modes.grad and self.require_backward_grad_sync
        for x in tensors_in(output) if self._buffers_are_due else ():
            if x.grad_fn is not None:
                x.register_hook(self._average_afterwards)
        return output

    def _average_afterwards(self, grad: Tensor) -> None:
        if modes.after_backward is not None and self._average not in modes.after_backward:
            modes.after_backward.append(self._average)

    def _average(self) -> None:
        parameters = [x for x in self.module.parameters() if x.requires_grad]
        used = ops.tensor([x.grad is not None for x in parameters], device="cpu")
        all_reduce(used, ReduceOp.BOR, self.process_group)
        grads = []
        for x, is_used in zip(parameters, used.tolist(), strict=True):
            if is_used:
                x.grad = ops.zeros_like(x) if x.grad is None else x.grad
                grads.append(x.grad)
        _collectively(lambda x: all_reduce(x, ReduceOp.AVG, self.process_group), grads)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Calls made inside accumulate gradients locally, until the backward pass of one that is made outside."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def join(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError("join is not supported: every rank must take the same number of steps.")

    def register_comm_hook(self, state: Any, hook: Any) -> NoReturn:
        raise NotImplementedError("communication hooks are not supported.")
