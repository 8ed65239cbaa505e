"""The recorded graph, and what it saves."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

from evenflame._core.graph import GradientEdge, Node, RemovableHandle, edge_of, unattached
from evenflame._core.interpreters import Observer
from evenflame._core.modes import changed_modes, interpreting, modes
from evenflame._core.scopes import Scope
from evenflame._core.tensor import Tensor

__all__ = [
    "GradientEdge",
    "Node",
    "allow_mutation_on_saved_tensors",
    "disable_saved_tensors_hooks",
    "get_gradient_edge",
    "increment_version",
    "register_multi_grad_hook",
    "save_on_cpu",
    "saved_tensors_hooks",
]


def get_gradient_edge(tensor: Tensor) -> GradientEdge:
    """Return where the gradient of the tensor's present values enters the graph, whatever is written to it later."""
    if (edge := edge_of(tensor)) is None:
        raise RuntimeError("get_gradient_edge: the tensor does not require grad, so it has no edge.")
    return GradientEdge(*edge)


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Tell autograd that tensors were overwritten where it could not see, such as through `data_ptr()`."""
    for x in [tensor] if isinstance(tensor, Tensor) else tensor:
        x._storage.mark_written(x._counter)


class saved_tensors_hooks(Scope):
    """Keep `pack_hook(tensor)` in place of each tensor saved inside this block; `unpack_hook` turns it back."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook
        self._undo = None

    def __enter__(self) -> None:
        if modes.saved_tensor_hooks_refusal is not None:
            raise RuntimeError(modes.saved_tensor_hooks_refusal)
        self._change(modes.__dict__, {"saved_tensor_hooks": (self.pack_hook, self.unpack_hook)})


class save_on_cpu(saved_tensors_hooks):
    """Saved tensors are on the CPU already, so they stay as they are."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(Tensor.detach, Tensor.detach)


@contextlib.contextmanager
def disable_saved_tensors_hooks(error_message: str) -> Iterator[None]:
    """In this block, using `saved_tensors_hooks` raises a RuntimeError with this message."""
    if modes.saved_tensor_hooks is not None:
        raise RuntimeError(error_message)
    with changed_modes(saved_tensor_hooks_refusal=error_message):
        yield


class _Kept:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


class _CopyBeforeWrite(Observer):
    """Gives a saved tensor memory of its own just before its values would be overwritten."""

    needs_eager_calls = True

    def __init__(self) -> None:
        self._by_storage: dict[int, list[weakref.ref[_Kept]]] = {}
        self.is_open = True

    def pack(self, tensor: Tensor) -> _Kept:
        kept = _Kept(unattached(tensor))
        self._by_storage.setdefault(id(tensor._storage), []).append(weakref.ref(kept))
        return kept

    def unpack(self, kept: _Kept) -> Tensor:
        if not self.is_open:
            raise RuntimeError("allow_mutation_on_saved_tensors: the backward pass must run inside the same block.")
        return kept.tensor

    def will_write(self, targets: Sequence[Tensor]) -> None:
        for target in targets:
            for reference in self._by_storage.pop(id(target._storage), ()):
                if (kept := reference()) is not None:
                    kept.tensor = kept.tensor.clone()


@contextlib.contextmanager
def allow_mutation_on_saved_tensors() -> Iterator[None]:
    """Let tensors that autograd has saved be overwritten, by copying each first. Run `backward` inside the block."""
    copier = _CopyBeforeWrite()
    try:
        with saved_tensors_hooks(copier.pack, copier.unpack), interpreting(copier):
            yield
    finally:
        copier.is_open = False


class _MultiGradHook:
    """Gathers the gradients of several tensors, separately for each backward pass."""

    def __init__(self, tensors: list[Tensor], fn: Callable[..., Any], waits_for_all: bool) -> None:
        # These hold the hook, so strong references would make a cycle. A leaf gets a new node for each graph.
        edges = [get_gradient_edge(x) for x in tensors]
        self._sources = [
            (weakref.ref(x if x.is_leaf else edge.node), edge.output_nr) for x, edge in zip(tensors, edges, strict=True)
        ]
        self._fn = fn
        self._waits_for_all = waits_for_all

    def arrived(self, position: int, grad: Tensor) -> None:
        current = modes.backward_pass
        assert current is not None and modes.after_backward is not None
        if self not in current.hook_states:
            current.hook_states[self] = {}
            # A node may give None for an edge, and then no hook is called for it.
            modes.after_backward.append(lambda: self._finish(current.hook_states))
        if (found := current.hook_states[self]) is None:
            return
        found[position] = grad
        if not self._waits_for_all or all(at in found or not self._is_due(at) for at in range(len(self._sources))):
            self._finish(current.hook_states)

    def _is_due(self, position: int) -> bool:
        reference, index = self._sources[position]
        source: Any = reference()
        edge = edge_of(source) if isinstance(source, Tensor) else source and (source, index)
        return edge is not None and modes.backward_pass is not None and modes.backward_pass.will_reach(edge)

    def _finish(self, states: dict[Any, Any]) -> None:
        found, states[self] = states[self], None
        if found is not None and self._waits_for_all:
            self._fn([found.get(position) for position in range(len(self._sources))])
        elif found is not None:
            self._fn(*found.values())


class _Handles(RemovableHandle):
    def __init__(self, handles: Sequence[RemovableHandle]) -> None:
        self.handles = handles

    def remove(self) -> None:
        for handle in self.handles:
            handle.remove()


def register_multi_grad_hook(
    tensors: Sequence[Tensor], fn: Callable[..., None], *, mode: Literal["all", "any"] = "all"
) -> RemovableHandle:
    """Call `fn` once in each backward pass that reaches any of `tensors`.

    Args:
        mode: with "all", `fn(grads)` is called when every gradient that the pass will compute is there, with None
            for the others. With "any", `fn(grad)` is called with the first one.
    """
    if mode not in ("all", "any"):
        raise ValueError(f"register_multi_grad_hook: mode must be 'all' or 'any', but got {mode!r}.")
    chosen = [x for x in tensors if mode == "all" or x.requires_grad]
    hook = _MultiGradHook(chosen, fn, mode == "all")
    return _Handles([x.register_hook(functools.partial(hook.arrived, at)) for at, x in enumerate(chosen)])
