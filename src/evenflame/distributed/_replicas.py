"""DistributedDataParallel: a whole model on every rank, local batches, and averaged gradients."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from evenflame._core.devices import CPU_DEVICE, device
from evenflame._core.grad_mode import no_grad
from evenflame._core.modes import modes
from evenflame._core.operators import ops
from evenflame._core.pytree import tensors_in
from evenflame._core.tensor import Tensor
from evenflame.distributed._algorithms import ReduceOp
from evenflame.distributed._buckets import GradBucket, flattened, in_buckets, unflattened
from evenflame.distributed._collectives import all_reduce, broadcast
from evenflame.distributed._groups import ProcessGroup, world
from evenflame.distributed._objects import from_everyone
from evenflame.distributed._work import Work, limit_unfinished
from evenflame.distributed.algorithms.join import Join, Joinable, JoinHook
from evenflame.futures import Future
from evenflame.nn.modules.module import Module

_BUCKET_BYTES = 1 << 18  # For larger tensors, a message of their own costs less than copying them twice.
_MEBIBYTE = 1 << 20


def _collectively(start: Callable[[Tensor], Work | None], tensors: Sequence[Tensor]) -> None:
    """Apply an asynchronous collective to each tensor, in place. Small ones travel together."""
    with no_grad():
        started = []
        for bucket in in_buckets(tensors, _BUCKET_BYTES):
            whole = bucket[0] if len(bucket) == 1 else flattened(bucket)
            started.append((start(whole), bucket, whole))
            limit_unfinished(4)
        for work, bucket, whole in started:
            assert work is not None
            work.wait()
            for x, part in zip(bucket, unflattened(whole, bucket), strict=True) if len(bucket) > 1 else ():
                x.data.copy_(part)


def broadcast_all(tensors: Sequence[Tensor], group: ProcessGroup, source: int) -> None:
    _collectively(lambda x: broadcast(x, group=group, group_src=source, async_op=True), tensors)


class _Iteration(NamedTuple):
    """What a rank is about to do, which those that have run out of batches must match."""

    shares_buffers: bool
    averages: bool


class _ReplicaJoinHook(JoinHook):
    def __init__(self, model: DistributedDataParallel) -> None:
        self.model = model

    def main_hook(self) -> None:
        if self.model._begin(None).averages:
            self.model.zero_grad()
            self.model._average()

    def post_hook(self, is_last_joiner: bool) -> None:
        """Every rank ends with the model of one that trained to the end."""
        model = self.model
        source = from_everyone(model.process_group, is_last_joiner, "Join").index(True)
        broadcast_all(model._replicated(with_parameters=True), model.process_group, source)


class DistributedDataParallel(Module, Joinable):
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
        self.device, self.device_ids, self.output_device, self.dim = CPU_DEVICE, None, None, dim
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.gradient_as_bucket_view = gradient_as_bucket_view
        self.bucket_bytes_cap = int((25 if bucket_cap_mb is None else bucket_cap_mb) * _MEBIBYTE)
        self.parameters_to_ignore = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        self._buffers_are_due, self._divides_by_all = True, True
        self._contributors = self.process_group.size()
        self._comm_hook: Callable[[GradBucket], Future[Tensor]] | None = None
        if init_sync:
            self._check_alike()
            broadcast_all(self._replicated(with_parameters=True), self.process_group, 0)

    def _replicated(self, with_parameters: bool) -> list[Tensor]:
        named = [
            *(self.module.named_parameters() if with_parameters else ()),
            *(self.module.named_buffers() if self.broadcast_buffers else ()),
        ]
        return [x for name, x in named if name not in self.parameters_to_ignore]

    def _check_alike(self) -> None:
        shapes = [repr(x._type) for name, x in self.module.named_parameters() if name not in self.parameters_to_ignore]
        summary = len(shapes), hashlib.sha256(repr(shapes).encode()).digest()
        found = from_everyone(self.process_group, summary, "DistributedDataParallel")
        if odd := [rank for rank, other in enumerate(found) if other != found[0]]:
            raise RuntimeError(
                f"DistributedDataParallel: the {found[odd[0]][0]} parameters of rank {odd[0]} differ in number, "
                f"shape or dtype from the {found[0][0]} of rank 0."
            )

    def _begin(self, own: _Iteration | None) -> _Iteration:
        """Start an iteration. A rank that has joined gives None, and learns what the others are doing."""
        plans = [own] * self.process_group.size()
        if self._join_context is not None:
            plans = from_everyone(self.process_group, own, "DistributedDataParallel")
        source, plan = next((rank, plan) for rank, plan in enumerate(plans) if plan is not None)
        self._contributors = len(plans) if self._divides_by_all else len(plans) - plans.count(None)
        if plan.shares_buffers:
            broadcast_all(self._replicated(with_parameters=False), self.process_group, source)
        return plan

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        if modes.grad:
            Join.notify_join_context(self)
        averages = modes.grad and self.require_backward_grad_sync
        if self._join_context is None or modes.grad:
            self._begin(_Iteration(self._buffers_are_due, averages))
            # So a rank can evaluate on its own, once all have made one such call.
            self._buffers_are_due = averages
        output = self.module(*inputs, **keywords)
        # Lightning switches this off from within the module, to reduce later by `reducer`.
        if modes.grad and self.require_backward_grad_sync:
            self.prepare_for_backward(output)
        return output

    @property
    def reducer(self) -> DistributedDataParallel:
        return self

    def _rebuild_buckets(self) -> None:
        """Nothing to do, since buckets are made afresh in each step. Lightning calls it."""

    def _get_ddp_logging_data(self) -> dict[str, Any]:
        """There is no tuning to report on. Lightning asks, to advise on `static_graph`."""
        return {}

    def prepare_for_backward(self, output: Any) -> None:
        """Average the gradients at the end of any backward pass that goes through a tensor in `output`."""
        for x in tensors_in(output):
            if x.grad_fn is not None:
                x.register_hook(self._average_afterwards)

    def _average_afterwards(self, grad: Tensor) -> None:
        if modes.after_backward is not None and self._average not in modes.after_backward:
            modes.after_backward.append(self._average)

    def _average(self) -> None:
        group, named = self.process_group, self.module.named_parameters()
        parameters = [x for name, x in named if x.requires_grad and name not in self.parameters_to_ignore]
        used = ops.tensor([x.grad is not None for x in parameters], device="cpu")
        all_reduce(used, ReduceOp.BOR, group)
        parameters = list(itertools.compress(parameters, used.tolist()))
        grads = []
        for x in parameters:
            x.grad = grad = ops.zeros_like(x) if x.grad is None else x.grad
            grads.append(grad)
        if self._comm_hook is not None:
            self._reduce_by_hook(self._comm_hook, parameters)
        elif self._contributors == group.size():
            _collectively(lambda x: all_reduce(x, ReduceOp.AVG, group, async_op=True), grads)
        else:
            _collectively(lambda x: all_reduce(x, ReduceOp.SUM, group, async_op=True), grads)
            for grad in grads:
                grad.data.div_(self._contributors)

    def _reduce_by_hook(self, hook: Callable[[GradBucket], Future[Tensor]], parameters: Sequence[Tensor]) -> None:
        buckets, started = list(in_buckets(parameters[::-1], self.bucket_bytes_cap)), []
        with no_grad():
            for index, members in enumerate(buckets):
                grads = [x.grad for x in members if x.grad is not None]
                future = hook(GradBucket(index, flattened(grads), members, index == len(buckets) - 1))
                if not isinstance(future, Future):
                    raise TypeError(f"a communication hook must return a Future, but gave {type(future).__name__}.")
                started.append((future, grads))
            for future, grads in started:
                (reduced,) = tensors_in(future.wait())
                for grad, part in zip(grads, unflattened(reduced, grads), strict=True):
                    grad.copy_(part)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Calls made inside accumulate gradients locally, until the backward pass of one that is made outside."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def register_comm_hook(self, state: Any, hook: Callable[[Any, GradBucket], Future[Tensor]]) -> None:
        """Let `hook(state, bucket)` reduce the gradients, once the backward pass has ended.

        It is given buckets of up to `bucket_cap_mb`, and returns a future of each one's new values.
        """
        if not callable(hook):
            raise TypeError(f"a communication hook must be callable, but got {type(hook).__name__}.")
        if self._comm_hook is not None:
            raise RuntimeError("register_comm_hook can only be called once.")
        self._comm_hook = functools.partial(hook, state)

    def join(
        self, divide_by_initial_world_size: bool = True, enable: bool = True, throw_on_early_termination: bool = False
    ) -> Join:
        """Return a context in which ranks may take different numbers of steps. All end with the last one's model.

        A rank that has finished adds zeros to the gradients, and counts in their average if
        `divide_by_initial_world_size`.
        """
        return Join(
            [self], enable, throw_on_early_termination, divide_by_initial_world_size=divide_by_initial_world_size
        )

    def join_hook(self, **kwargs: Any) -> JoinHook:
        self._divides_by_all = kwargs.get("divide_by_initial_world_size", True)
        return _ReplicaJoinHook(self)

    @property
    def join_device(self) -> device:
        return CPU_DEVICE

    @property
    def join_process_group(self) -> ProcessGroup:
        return self.process_group

    @staticmethod
    def _set_params_and_buffers_to_ignore_for_model(module: Module, names: Collection[str]) -> None:
        vars(module)["_ddp_params_and_buffers_to_ignore"] = names
