"""The Python source of a graph. Text from the model reaches it only as checked identifiers or as quoted strings."""

from __future__ import annotations

import builtins
import functools
import math
import operator
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflame._core import devices, dtypes
from evenflame.fx._names import Namespace, is_plain_name, qualified_name
from evenflame.fx.node import Node

BINARY = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "matmul": "@",
    "lshift": "<<", "rshift": ">>", "and_": "&", "or_": "|", "xor": "^",
}  # fmt: skip
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
UNARY = {"neg": "-", "pos": "+", "invert": "~"}
_INFIX = {getattr(operator, name): symbol for name, symbol in (BINARY | COMPARISONS).items()}
_PREFIX = {getattr(operator, name): symbol for name, symbol in UNARY.items()}


class PythonCode(NamedTuple):
    """The source of `forward`, and the global names that it needs."""

    src: str
    globals: dict[str, Any]


def _attribute(owner: str, name: str) -> str:
    return f"{owner}.{name}" if is_plain_name(name) else f"getattr({owner}, {name!r})"


class _Writer:
    def __init__(self, nodes: Sequence[Node], root: str) -> None:
        self.root = root
        self.globals: dict[str, Any] = {"torch": sys.modules["evenflame"], "inf": math.inf, "nan": math.nan}
        self._global_names: dict[int, str] = {}
        self._namespace = Namespace()
        self.parameters = {node: self._parameter(node) for node in nodes if node.op == "placeholder"}
        self.names = {node: name for node, name in self.parameters.items() if name == node.name}
        self.names |= {node: self._namespace.fresh(node.name) for node in nodes if node not in self.names}

    def _parameter(self, node: Node) -> str:
        """Callers may use it as a keyword, so it stays as it is, even where it shadows `input`."""
        name = node.target.lstrip("*")
        if not is_plain_name(name) or name in self.globals or name in ("getattr", "slice", self.root):
            return self._namespace.fresh(name)
        self._namespace.reserve(name)
        return str(name)

    def global_name(self, thing: Any, wanted: str) -> str:
        if id(thing) not in self._global_names:
            name = self._global_names[id(thing)] = self._namespace.fresh(wanted)
            self.globals[name] = thing
        return self._global_names[id(thing)]

    def function(self, target: Any) -> str:
        name = qualified_name(target)
        is_builtin = getattr(builtins, name, None) is target and name not in self.parameters.values()
        return (
            name
            if is_builtin or (hasattr(target, "path") and name.startswith("torch."))
            else self.global_name(target, name)
        )

    def value(self, x: Any) -> str:
        if isinstance(x, Node):
            return self.names[x]
        if x is None or x is ... or type(x) in (bool, int, float, str, bytes):
            return "..." if x is ... else repr(x)
        if isinstance(x, (dtypes.dtype, devices.layout, devices.memory_format)):
            return repr(x)
        if isinstance(x, devices.device):
            return f"torch.device({str(x)!r})"
        if isinstance(x, slice):
            return f"slice({self.listed((x.start, x.stop, x.step))})"
        if isinstance(x, list):
            return f"[{self.listed(x)}]"
        if isinstance(x, tuple):
            maker = self.function(type(x)) if hasattr(x, "_fields") else ""
            return f"{maker}({self.listed(x)}{',' * (len(x) == 1)})"
        if isinstance(x, dict):
            return "{" + ", ".join(f"{self.value(key)}: {self.value(item)}" for key, item in x.items()) + "}"
        return self.global_name(x, f"_{type(x).__name__}_constant")

    def listed(self, items: Sequence[Any]) -> str:
        return ", ".join(map(self.value, items))

    def operand(self, x: Any) -> str:
        """In brackets if it is a number that an operator or a dot could otherwise split, as in `(-2) ** x`."""
        text = self.value(x)
        return f"({text})" if text.startswith("-") else text

    def arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        named = [
            f"{key} = {self.value(x)}" if is_plain_name(key) else f"**{self.value({key: x})}"
            for key, x in kwargs.items()
        ]
        return ", ".join([*map(self.value, args), *named])

    def member(self, path: str) -> str:
        return functools.reduce(_attribute, path.split("."), self.root)

    def expression(self, node: Node) -> str:
        target, args, kwargs = node.target, node.args, node.kwargs
        if node.op == "get_attr":
            return self.member(target)
        if node.op == "call_module":
            return f"{self.member(target)}({self.arguments(args, kwargs)})"
        receiver = args and (self.value(args[0]) if isinstance(args[0], Node) else f"({self.value(args[0])})")
        if node.op == "call_method":
            return f"{_attribute(str(receiver), target)}({self.arguments(args[1:], kwargs)})"
        if len(args) == 2 and not kwargs:
            if target in _INFIX:
                return f"{self.operand(args[0])} {_INFIX[target]} {self.value(args[1])}"
            if target is operator.getitem:
                return f"{receiver}[{self.value(args[1])}]"
            if target is getattr and isinstance(args[1], str):
                return _attribute(str(receiver), args[1])
        if len(args) == 1 and not kwargs and target in _PREFIX:
            return f"{_PREFIX[target]}{self.operand(args[0])}"
        return f"{self.function(target)}({self.arguments(args, kwargs)})"

    def signature(self) -> str:
        parts, has_default, is_keyword_only = [self.root], False, False
        for node, name in self.parameters.items():
            stars = "*" * (len(node.target) - len(node.target.lstrip("*")))
            if has_default and not (node.args or stars or is_keyword_only):
                parts.append("*")  # Only a keyword argument may lack a default after one that has it.
                is_keyword_only = True
            has_default, is_keyword_only = has_default or bool(node.args), is_keyword_only or bool(stars)
            parts.append(f"{stars}{name}" + (f" = {self.value(node.args[0])}" if node.args else ""))
        return ", ".join(parts)


def python_code(nodes: Sequence[Node], root: str) -> PythonCode:
    writer = _Writer(nodes, root)
    last_users = {source: node for node in nodes for source in node.all_input_nodes}
    lines = [f"{writer.names[node]} = {name}" for node, name in writer.parameters.items() if name != writer.names[node]]
    for node in nodes:
        if node.op == "output":
            lines.append(f"return {writer.value(node.args[0] if node.args else None)}")
        elif node.op != "placeholder":
            # Each value is dropped after its last use, or the function would hold every tensor until it returns.
            spent = [x for x in node.all_input_nodes if last_users[x] is node] + [node] * (not node.users)
            release = f";  {' = '.join(writer.names[x] for x in spent)} = None" if spent else ""
            lines.append(f"{writer.names[node]} = {writer.expression(node)}{release}")
    body = "".join(f"    {line}\n" for line in lines or ["pass"])
    return PythonCode(f"def forward({writer.signature()}):\n{body}", writer.globals)
