"""The callable and the module that `evenflame.compile` returns."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable
from typing import Any

from evenflame._codegen.weak import WeakSet
from evenflame._compiler.jit.arguments import Arguments
from evenflame._compiler.jit.cases import Case, Cases
from evenflame._compiler.jit.learning import Call, learn_by_proof, learn_on_trust
from evenflame._compiler.jit.plan_cache import PlanCache
from evenflame._compiler.jit.replay import DECLINED, FAILED
from evenflame._compiler.jit.session import Run, Session
from evenflame._compiler.jit.stance import set_stance
from evenflame._compiler.passes.decoders import is_decoder
from evenflame._compiler.runtime.backends import BackendFactory
from evenflame._core.execution import KernelRunner
from evenflame._core.interpreters import LazyTracer
from evenflame._core.modes import bypassing, modes
from evenflame._core.purity import pure_method
from evenflame.nn.modules._hooks import HOOK_TABLES
from evenflame.nn.modules.module import Module

_MISSES_BEFORE_A_REST = 32
_FEWEST_STEPS_TO_WEIGH = 1000
_FEWEST_STEPS_OF_A_DECODER = 200
_BYTES_THAT_REPAY_A_STEP = 400_000
"""Recording an operator takes longer than dispatching it. With a few threads, a plan wins that back on this much."""
_CALLS_BETWEEN_WEIGHINGS = 1024

_every_compiled: WeakSet[Compiled] = WeakSet()


class Compiled:
    """Calls a function with its operators traced, or replays an earlier call without its Python."""

    def __init__(
        self,
        function: Callable[..., Any],
        backend: BackendFactory | None = None,
        fullgraph: bool = False,
        static: bool = False,
        dynamic: bool | None = None,
    ) -> None:
        self.function, self.backend, self.fullgraph, self.static = function, backend, fullgraph, static
        self.dynamic = dynamic
        self.cases = Cases()
        self.reset()
        _every_compiled.add(self)

    def reset(self) -> None:
        self.cache = PlanCache(self.backend() if self.backend else None, self.dynamic)
        self.cases.clear()
        self._misses = self._rest = 0
        self._unweighed: dict[Hashable, int] = {}
        """By the arguments' outline: how many calls go by before the next is weighed."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.function, self.backend, self.fullgraph, self.static, self.dynamic)

    def with_function(self, function: Callable[..., Any]) -> Compiled:
        return Compiled(function, self.backend, self.fullgraph, self.static, self.dynamic)

    @pure_method
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        stack = modes.stack
        if stack.tracer is not None or stack.needs_eager_calls or set_stance.current == "force_eager":
            return self.function(*args, **kwargs)
        if self._rest > 0 and not self.cases.has_replays:
            self._rest -= 1
            return self.function(*args, **kwargs)
        arguments = Arguments(args, kwargs, self.static, self.cases.counter_names)
        if arguments.obstacle is not None:
            self.cases.obstacles[arguments.outline] = arguments.obstacle
            return self._trace(args, kwargs, arguments, None)
        case = self.cases.shelf(arguments).case(arguments.signature)
        if not case.replays:
            return self._trace(args, kwargs, arguments, case)
        guard: Any = next(iter(case.replays.values())).guard
        if not guard.holds():
            case.forget()
        elif (replay := case.replays.get(guard.mode() if self.static else None)) is not None:
            result = replay.run(arguments) if replay.guard is guard or replay.guard.holds() else DECLINED
            if result is FAILED:
                return self._trace(args, kwargs, arguments, None)
            if result is not DECLINED:
                case.replayed += 1
                arguments.remember_objects()
                return result
            case.forget()
        return self._trace(args, kwargs, arguments, case)

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], arguments: Arguments, case: Case | None) -> Any:
        """Run the Python, and if there is a `case`, perhaps learn from that."""
        if set_stance.current == "eager_on_recompile":
            return self.function(*args, **kwargs)
        if self._rest > 0:
            self._rest -= 1
            return self.function(*args, **kwargs)
        misses = self.cache.misses
        session = Session(self.cache, arguments.tensors, fullgraph=self.fullgraph)
        call = Call(self.function, args, kwargs, arguments, session)
        if case is not None and self.static:
            result = learn_on_trust(call, self.cases, self.cases.shelf(arguments), case)
        elif case is not None and self._is_due(case, arguments):
            result = learn_by_proof(call, self.cases, case)
        else:
            result = session.call(self.function, args, kwargs)
        self._count(self.cache.misses != misses)
        if arguments.outline in self.cases.obstacles and not session.is_training:
            self._weigh(session.last_run, arguments.outline)
        if self.cache.misses != misses and set_stance.current == "fail_on_recompile":
            raise RuntimeError(
                "Detected recompile when the stance is 'fail_on_recompile'. `compiler.explain` says why."
            )
        return result

    def _is_due(self, case: Case, arguments: Arguments) -> bool:
        case.wait -= 1
        return case.wait < 0 and sys.getprofile() is None and self.cases.is_worth_watching(arguments)

    def _count(self, has_missed: bool) -> None:
        """Planning costs more than it saves when no call ever comes again, so then run eagerly for a while."""
        self._misses = self._misses + 1 if has_missed else 0
        if self._misses >= _MISSES_BEFORE_A_REST and self._may_rest():
            self._rest = 4 * self._misses

    def _may_rest(self) -> bool:
        return self.cache.backend is None and not (self.fullgraph or self.static)

    def _weigh(self, run: Run | None, outline: Hashable) -> None:
        """Python that runs on every call is faster when nothing records it, unless the plan wins that time back."""
        if run is None or not self._may_rest():
            return
        self._unweighed[outline] = wait = self._unweighed.get(outline, 0) - 1
        if wait >= 0:
            return
        if _costs_more_than_it_saves(run):
            self._rest = _CALLS_BETWEEN_WEIGHINGS
        else:
            self._unweighed[outline] = _CALLS_BETWEEN_WEIGHINGS


def _costs_more_than_it_saves(run: Run) -> bool:
    """Counts decide and not a clock, since a program can ask `is_compiling`, and must do the same on every machine."""
    if run.recording is None or len(heads := run.recording.heads) < _FEWEST_STEPS_OF_A_DECODER:
        return False
    touched = sum(type.extent for head in heads if isinstance(head, KernelRunner) for type in head.output_types)
    # A plan reads a decoder's weights just as eager mode does, so they win nothing back.
    if not is_decoder(run.graph):
        if len(heads) < _FEWEST_STEPS_TO_WEIGH:
            return False
        touched += sum(x.nbytes for x in run.sources)
    return touched < _BYTES_THAT_REPAY_A_STEP * len(heads)


class OptimizedModule(Module):
    """A module whose calls are compiled. Its attributes are those of the original, which is `_orig_mod`."""

    __module__ = "evenflame.compiler"

    def __init__(self, original: Module, *settings: Any) -> None:
        """`settings` are those of `Compiled`."""
        super().__init__()
        del vars(self)["training"]
        self._modules["_orig_mod"] = original
        vars(self)["_compiled"] = Compiled(original, *settings)

    @pure_method
    def _call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        # Hooks on every module must see one call, the original's.
        has_own_hooks = any(map(vars(self).get, HOOK_TABLES))
        return (super()._call_impl if has_own_hooks else self._compiled)(*args, **kwargs)

    @pure_method
    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(*args, **kwargs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __getattr__(self, name: str) -> Any:
        if (original := vars(self).get("_modules", {}).get("_orig_mod")) is None:
            raise AttributeError(name)
        return original if name == "_orig_mod" else getattr(original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_orig_mod":
            self._modules[name] = value
            vars(self)["_compiled"] = self._compiled.with_function(value)
        elif name in vars(self) or name == "_compiled_call_impl":
            vars(self)[name] = value
        else:
            setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._orig_mod, name)

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __bool__(self) -> bool:
        return True


def compiled_of(model: Any) -> Compiled | None:
    """The compiler that calls of `model` go through, if there is one."""
    found = getattr(getattr(model, "_compiled_call_impl", None) or model, "_compiled", None)
    return found if isinstance(found, Compiled) else None


def reset() -> None:
    """Drop every compiled function's plans, and the packed weights that they hold."""
    for compiled in list(_every_compiled):
        compiled.reset()


def disable(fn: Callable[..., Any] | None = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Make a function, and all that it calls, run eagerly even when compiled code calls it.

    Args:
        reason: what `explain` says of the break.

    Example:
        >>> @ef.compiler.disable
        ... def outside(x):
        ...     return ef.compiler.is_compiling()
        >>> ef.compile(lambda x: outside(x))(ef.ones(1))
        False
    """
    if fn is None:
        return functools.partial(disable, reason=reason)

    @functools.wraps(fn, updated=())
    def eagerly(*args: Any, **kwargs: Any) -> Any:
        if not isinstance(session := modes.stack.tracer, Session):
            return fn(*args, **kwargs)
        session.interrupt(reason or f"compiling is disabled for {getattr(fn, '__name__', type(fn).__name__)}")
        with bypassing(LazyTracer):
            return fn(*args, **kwargs)

    return eagerly
