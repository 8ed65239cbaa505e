"""Ctrl-C and signal handlers, at every point of a training step where Python can deliver a signal."""

import contextlib
import copy
import gc
import inspect
import io
import itertools
import random
import sys
import threading

import pytest

import evenflame as ef
from evenflame import nn
from evenflame._core.modes import modes
from tests.processes import output_of


class Strike:
    """Calls `handler` at the chosen one of the points where a function starts or a C function has returned."""

    def __init__(self, point, handler):
        self.point, self.handler, self.passed = point, handler, 0

    def __call__(self, frame, event, function):
        # A generator that is being closed reports a call, but handles no signal. Nor does the start of a `with` block.
        is_start = event == "call" and not (frame.f_code.co_flags & inspect.CO_GENERATOR)
        if is_start or (event == "c_return" and function.__name__ != "__enter__"):
            self.passed += 1
            if self.passed == self.point:
                self.handler()

    def run(self, step):
        try:
            sys.setprofile(self)
            step()
        finally:
            sys.setprofile(None)


def interrupt():
    raise KeyboardInterrupt


class Training:
    """Large enough to use the pooled heap and to keep packed weights."""

    def __init__(self, how):
        ef.manual_seed(0)
        layers = nn.Conv1d(16, 32, 3), nn.BatchNorm1d(32), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 30, 16)
        self.model, calls = nn.Sequential(*layers), itertools.count()
        # A side effect makes the Python run, and be traced, on every call.
        forms = {"replayed": self.model, "traced": lambda x: (next(calls), self.model(x))[1]}
        self.forward = self.model if how == "eager" else ef.compile(forms[how])
        self.optimizer = ef.optim.Adam(self.model.parameters(), lr=0.01)
        self.x = ef.randn(10, 16, 32)
        for _ in range(4):
            self.step()

    def step(self):
        self.optimizer.zero_grad()
        self.forward(self.x).square().mean().backward()
        self.optimizer.step()
        with ef.no_grad():
            self.forward(self.x), self.forward(self.x)

    def points(self):
        counter = Strike(0, None)
        counter.run(self.step)
        return counter.passed

    def equals_its_copy(self):
        with ef.no_grad():
            return ef.equal(self.forward(self.x), copy.deepcopy(self.model)(self.x))


@pytest.fixture
def no_gc_callbacks():
    """Hypothesis leaves one that is written in Python, and an interrupt inside that would be lost."""
    callbacks = gc.callbacks.copy()
    gc.callbacks.clear()
    yield
    gc.callbacks.extend(callbacks)


@pytest.mark.parametrize("how", ["eager", "replayed", "traced"])
def test_training_survives_an_interrupt_at_any_point(how, monkeypatch, no_gc_callbacks):
    lost = []
    monkeypatch.setattr(sys, "unraisablehook", lost.append)
    training, settings = Training(how), dict(vars(modes))
    points = list(range(1, training.points()))
    random.Random(0).shuffle(points)
    struck = 0
    for point in (points * 2)[: 2000 if how == "eager" else 500]:
        strike = Strike(point, interrupt)
        try:
            strike.run(training.step)
            assert strike.passed < point, f"the interrupt at point {point} was swallowed: {lost}"
        except KeyboardInterrupt:
            struck += 1
        assert vars(modes) == settings, point
        assert training.equals_its_copy(), point
    assert struck > (1500 if how == "eager" else 300)
    # Another thread would hang on a lock that this one had leaked.
    other = threading.Thread(target=training.step, daemon=True)
    other.start()
    other.join(60)
    assert not other.is_alive()


@pytest.mark.parametrize("how", ["eager", "replayed", "traced"])
def test_a_handler_may_save_at_any_point_and_changes_no_bit(how):
    disturbed, calm = Training(how), Training(how)
    files = []

    def save():
        files.append(io.BytesIO())
        state = disturbed.model.state_dict(), disturbed.optimizer.state_dict(), disturbed.x.repeat(4, 1, 1)
        ef.save(state, files[-1])

    points = range(1, disturbed.points())
    calm.step()
    for point in random.Random(0).sample(points, 100):
        Strike(point, save).run(disturbed.step)
        calm.step()
    assert all(map(ef.equal, disturbed.model.parameters(), calm.model.parameters()))
    assert len(files) > 60
    for file in files[::10]:
        file.seek(0)
        weights, _, repeated = ef.load(file)
        assert weights.keys() == calm.model.state_dict().keys() and ef.equal(repeated[-10:], calm.x)


@pytest.mark.parametrize("block", [ef.overrides.BaseTorchFunctionMode, lambda: ef.device("meta")])
def test_an_interrupt_leaves_no_mode_on(block, no_gc_callbacks):
    def work():
        with block(), block():
            ef.ones(2) + 1

    work()
    counter = Strike(0, None)
    counter.run(work)
    for point in range(1, counter.passed + 1):
        with contextlib.suppress(KeyboardInterrupt):
            Strike(point, interrupt).run(work)
        assert modes.function_modes == (), point


def test_no_python_code_runs_when_tensors_and_their_types_die():
    ran = []
    doomed = [ef.ones(100_003).untyped_storage(), ef.ones(7, 11, 13, 17), ef.compile(lambda x: x)]
    ef.save(ef.ones(3), file := io.BytesIO())
    doomed += [ef.load(io.BytesIO(file.getvalue())), ef.ones(3), ef.eye(2).to_sparse()]
    doomed[-2].data_ptr()
    sys.setprofile(lambda frame, event, _: event == "call" and ran.append(frame.f_code.co_name))
    del doomed
    sys.setprofile(None)
    assert not ran


def test_a_thread_with_a_small_stack_can_compile_and_run_kernels(tmp_path):
    source = f"""
        import os, threading
        os.environ["EVENFLAME_CACHE_DIR"] = {str(tmp_path)!r}
        threading.stack_size(64 << 10)
        thread = threading.Thread(target=lambda: print((ef.ones(3, 3) @ ef.ones(3)).tolist()))
        thread.start()
        thread.join()
        print(threading.stack_size())
    """
    assert output_of(source).split("\n") == ["[3.0, 3.0, 3.0]", "65536"]
