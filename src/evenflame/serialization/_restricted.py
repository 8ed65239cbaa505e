"""An unpickler that runs no code from the file: it builds data, and the classes that the program has declared safe."""

from __future__ import annotations

import _compat_pickle
import contextlib
import pickle
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, TypeVar

from evenflame._core import devices, dtypes
from evenflame._core.tensor import Tensor
from evenflame._core.types import Size
from evenflame._core.version_string import TorchVersion
from evenflame._ops import return_types
from evenflame.nn.parameter import Parameter
from evenflame.serialization._errors import CheckpointError, damaged
from evenflame.serialization._names import counterpart, is_pytorchs, stored_name
from evenflame.serialization._source import Source

_Object = TypeVar("_Object")
_DEEPEST_TUPLE = 100
_declared_safe: list[Any] = []


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let `load` use these classes and functions. An item may be a pair of one and the dotted name that files use."""
    _declared_safe.extend(safe_globals)


def get_safe_globals() -> list[Any]:
    """Return what has been declared safe."""
    return list(dict.fromkeys(_declared_safe))


def clear_safe_globals() -> None:
    """Forget what has been declared safe."""
    _declared_safe.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals`, for the length of a `with` block."""
    add_safe_globals(added := list(safe_globals))
    try:
        yield
    finally:
        for item in added:
            with contextlib.suppress(ValueError):
                _declared_safe.remove(item)


def _safe_by_name() -> dict[str, Any]:
    found = {}
    for item in _declared_safe:
        if isinstance(item, tuple):
            found[item[1]] = item[0]
            continue
        found[f"{item.__module__}.{item.__qualname__}"] = item
        if item.__module__ == "evenflame":
            found[f"torch.{item.__qualname__}"] = item
        if stored := stored_name(item, item.__name__):
            found[f"{stored.module}.{stored.name}"] = item
    return found


def _from_plain(cls: Callable[..., Any], *kinds: type) -> Callable[..., Any]:
    """Given a number or an expanded tensor, a constructor could take any amount of memory."""

    def construct(*arguments: Any) -> Any:
        if not all(type(x) in kinds for x in arguments):
            raise damaged(f"{cls.__name__} is given something other than plain data")
        return cls(*arguments)

    return construct


def _ordered_dict(pairs: Any = ()) -> OrderedDict[Any, Any]:
    return OrderedDict(map(_from_plain(tuple, list, tuple), _from_plain(list, list, tuple)(pairs)))


def _latin1(text: str, encoding: str) -> bytes:
    if encoding != "latin1":
        raise damaged("bytes are not stored as latin1")
    return str.encode(text, encoding)


_CONSTRUCTORS: dict[str, Any] = {
    "_codecs.encode": _latin1,
    "builtins.bytearray": _from_plain(bytearray, bytes),
    "builtins.bytes": _from_plain(bytes),
    "builtins.complex": _from_plain(complex, float, int),
    "builtins.frozenset": _from_plain(frozenset, list),
    "builtins.set": _from_plain(set, list),
    "collections.Counter": _from_plain(Counter, dict),
    "collections.OrderedDict": _ordered_dict,
    "torch.Size": _from_plain(Size, tuple, list),
    "torch.device": _from_plain(devices.device, str, int),
    **{
        f"torch.return_types.{name}": _from_plain(cls, tuple, dict)
        for name, cls in vars(return_types).items()
        if hasattr(cls, "_fields")
    },
}

_CONSTANTS = {str(dtype): dtype for dtype in dtypes.BY_NAME.values()} | {
    "torch.Tensor": Tensor,
    "torch.torch_version.TorchVersion": TorchVersion,
    "torch.nn.parameter.Parameter": Parameter,
}


def set_attributes(x: _Object, state: Any) -> _Object:
    """Attributes from a file may add to an object, but not replace its methods or reach its internals."""
    if state is not None and type(state) is not dict:
        raise damaged(f"the attributes of a {type(x).__name__} are not a dict")
    for name, value in (state or {}).items():
        if hasattr(Tensor if isinstance(x, Tensor) else type(x), name) or name.startswith("__"):
            raise CheckpointError(f"the file tries to replace {type(x).__name__}.{name}.")
        vars(x)[name] = value
    return x


class _Instructions(dict[int, Callable[[Any], None]]):
    def __missing__(self, code: int) -> Any:
        raise damaged(f"its pickle has the instruction {code:#x}, which is unknown or could run code")


def _guarded(codes: list[bytes], before: Any = None, after: Any = None) -> dict[int, Callable[[Any], None]]:
    def guard(instruction: Callable[[Any], None]) -> Callable[[Any], None]:
        def run(unpickler: Any) -> None:
            if before:
                before(unpickler)
            instruction(unpickler)
            if after:
                after(unpickler)

        return run

    return {code[0]: guard(pickle._Unpickler.dispatch[code[0]]) for code in codes}


class RestrictedUnpickler(pickle._Unpickler):
    """The pure-Python unpickler, since only its instructions can be checked one by one."""

    stack: list[Any]
    metastack: list[list[Any]]
    read: Callable[[int], bytes]

    def __init__(
        self, source: Source, known: dict[str, Any] | None = None, persistent_load: Any = None, **options: Any
    ) -> None:
        super().__init__(source, **options)
        safe = _safe_by_name()
        self._names = safe | _CONSTANTS | _CONSTRUCTORS | (known or {})
        self._safe = set(map(id, safe.values()))
        self._callable = self._safe | set(map(id, (_CONSTRUCTORS | (known or {})).values()))
        self._tuples: dict[int, tuple[Any, int, int]] = {}
        self._most_items = source.size
        if persistent_load:
            self.persistent_load = persistent_load  # type: ignore[method-assign]

    def find_class(self, module: str, name: str) -> Any:
        module, name = _compat_pickle.NAME_MAPPING.get(
            (module, name), (_compat_pickle.IMPORT_MAPPING.get(module, module), name)
        )
        if (found := self._names.get(dotted := f"{module}.{name}")) is not None:
            return found
        if is_pytorchs(module) and module in ("torch", "torch._utils", "torch.nn.functional", "torch._C._nn"):
            found = counterpart(module, name.partition(".")[0])
            if isinstance(found, devices.memory_format) or id(found) in self._safe:
                return found
        raise CheckpointError(
            f"Weights only load failed: the file asks for {dotted}, which could run code. If you trust the file, "
            f"allow it with serialization.add_safe_globals([{name}]), or pass weights_only=False."
        )

    def _check_call(self, depth: int = 2) -> None:
        function, arguments = self.stack[-depth], self.stack[1 - depth]
        if function is TorchVersion and type(arguments) is tuple and list(map(type, arguments)) == [str]:
            return
        if id(function) not in self._callable or type(arguments) is not tuple:
            raise damaged(f"its pickle tries to call a {type(function).__name__}")

    def _check_container(self, container: Any) -> None:
        if type(container) not in (list, dict, set, OrderedDict, Counter) and id(type(container)) not in self._safe:
            raise damaged(f"its pickle tries to add items to a {type(container).__name__}")

    def _measure_tuple(self) -> None:
        # Hashing a tuple recurses without a limit, and visits a shared part as often as it occurs.
        made = self.stack[-1]
        inner = [self._tuples[id(x)] for x in made if id(x) in self._tuples]
        depth, items = 1 + max((x[1] for x in inner), default=0), len(made) + sum(x[2] for x in inner)
        if depth > _DEEPEST_TUPLE or items > self._most_items * _DEEPEST_TUPLE:
            raise CheckpointError(f"the file's tuples are nested over {_DEEPEST_TUPLE} deep, or repeat beyond reason.")
        self._tuples[id(made)] = made, depth, items

    def _build(self) -> None:
        target = self.stack[-2]
        if type(target) is OrderedDict:
            set_attributes(target, self.stack.pop())
        elif id(type(target)) in self._safe and not isinstance(target, Tensor):
            pickle._Unpickler.dispatch[pickle.BUILD[0]](self)  # type: ignore[arg-type]
        else:
            kind = f"{type(target).__module__}.{type(target).__qualname__}"
            raise CheckpointError(f"Weights only load failed: the file sets the state of a {kind}, not declared safe.")

    def _bytearray(self) -> None:
        self.stack.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    _REFUSED = (
        pickle.INST + pickle.OBJ + pickle.EXT1 + pickle.EXT2 + pickle.EXT4 + pickle.NEXT_BUFFER + pickle.READONLY_BUFFER
    )
    dispatch: ClassVar[Any] = _Instructions(
        pickle._Unpickler.dispatch
        | _guarded([pickle.REDUCE, pickle.NEWOBJ], _check_call)
        | _guarded([pickle.NEWOBJ_EX], lambda self: self._check_call(3))
        | _guarded([pickle.APPEND], lambda self: self._check_container(self.stack[-2]))
        | _guarded([pickle.SETITEM], lambda self: self._check_container(self.stack[-3]))
        | _guarded(
            [pickle.APPENDS, pickle.SETITEMS, pickle.ADDITEMS],
            lambda self: self._check_container(self.metastack[-1][-1]),
        )
        | _guarded([pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3], after=_measure_tuple)
        | {pickle.BUILD[0]: _build, pickle.BYTEARRAY8[0]: _bytearray}
    )
    for _code in _REFUSED:
        del dispatch[_code]
