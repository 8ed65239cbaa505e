"""Switch on the generated code behind `shortcuts`, `decompositions` and `remembered`, once a program repeats itself."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from evenflame._codegen.cpython import builtin_at, load_functions
from evenflame._codegen.runtime import LIBC_IMPORTS
from evenflame._codegen.vectorcall import NativeCallable, with_vectorcall
from evenflame._core.decomposition_entry import define_decomposing_entry
from evenflame._core.decompositions import Decomposer
from evenflame._core.native import Remembered, define_recall, start_interning
from evenflame._core.operator_object import use_decomposing_entry
from evenflame._core.primitive import Primitive, View
from evenflame._core.shortcut_entry import define_shortcut_entries
from evenflame._core.shortcuts import MOST_DERIVED, Shortcut, shortcuts
from evenflame._core.template_entry import define_new_shortcut
from evenflame._core.type_entry import define_type_entry
from evenflame._core.types import make_type


@with_vectorcall
class _Call(NativeCallable):
    """Takes the place of a `__call__` method, which it keeps for the calls that have no shortcut."""

    __slots__ = ("method", "sets_base")

    def __init__(self, method: Callable[..., Any], entry: int, sets_base: bool) -> None:
        self.method, self.sets_base = method, sets_base
        self._entry = entry  # type: ignore[misc]

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.method(*arguments, **keywords)


@functools.cache
def start() -> None:
    primitive_class: Any = Primitive
    view_class: Any = View
    methods = [getattr(cls.__call__, "method", cls.__call__) for cls in (primitive_class, view_class)]

    def define_all() -> None:
        define_new_shortcut()
        define_shortcut_entries(_Call, Shortcut, MOST_DERIVED)
        define_recall()
        define_type_entry()
        define_decomposing_entry(Decomposer(methods).watch)

    exports = ["call_primitive", "key_of", "recall", "call_decomposed", "make_type"]
    call, key_of, recall, decomposed, make_type._entry = load_functions(define_all, exports, LIBC_IMPORTS)
    primitive_class.__call__ = _Call(methods[0], call, sets_base=False)
    view_class.__call__ = _Call(methods[1], call, sets_base=True)
    start_interning()
    Remembered.use_entry(recall)
    use_decomposing_entry(decomposed)
    shortcuts.key_of = builtin_at("key_of", key_of)
