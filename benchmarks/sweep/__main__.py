"""Time every operator and some idioms beside PyTorch on one thread, and print the worst ratios."""

import argparse
import collections
import contextlib
import itertools
import json
import os
import random
import re
import statistics
import time
import warnings
from pathlib import Path

import torch

import evenflame
from benchmarks.same_inputs import shared_randomness
from benchmarks.sweep.calls import IDIOMS, operator_calls
from benchmarks.sweep.inputs import NEW_SHAPE, REALISTIC, SETTINGS, TEN_TIMES, Inputs

FRAMEWORKS = evenflame, torch
TURNS = 3
SECONDS_PER_TURN = 0.001
WARMING_CALLS, SECONDS_TO_WARM = 300, 0.02
NEW_SHAPES = 24
SMALLEST_PEAK = 4 << 20
"""Below this, a difference in memory is the noise of allocators and of generated code."""


class NoGradientError(ValueError):
    pass


def function_of(expression, inputs):
    """The expression as a function, with its gradient if the setting asks for one."""
    code = compile(f"lambda: {expression}", "<sweep>", "eval")
    for name in re.findall(r"(?<![.\w\"'])[a-z]\w*", expression):
        with contextlib.suppress(KeyError):
            inputs[name]
    forward = eval(code, dict(inputs))
    if not inputs.setting.backward:
        return forward

    def first_result():
        result = forward()
        return result[0] if isinstance(result, (tuple, list)) else result

    def both_ways():
        if not getattr(result := first_result(), "requires_grad", False):
            raise NoGradientError
        if not upstream:
            upstream.append(inputs.t.ones_like(result))
        return inputs.t.autograd.grad(result, inputs.leaves, upstream, allow_unused=True)

    upstream = []
    return both_ways


def idiom_inputs(t):
    inputs, nn = Inputs(t, REALISTIC), t.nn
    with shared_randomness(t):
        large, mlp = t.rand(4096, 512), nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
        encoder = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).eval().requires_grad_(False)
    mlp(large[:2, :64]).sum().backward()
    order = random.Random(0)
    inputs.update(
        large=large,
        narrow=large.bfloat16(),
        borrowed=t.from_numpy(large.numpy().copy() if t is torch else large.clone().numpy()),
        vectors=[row[:16].clone() for row in large[:2000]],
        numbers=[row[0].clone() for row in large[:2000]],
        ragged=[large[: 1 + at % 50, :16].clone() for at in range(200)],
        shuffled=lambda items: order.sample(items, len(items)),
        growing=itertools.cycle(random.Random(0).sample(range(1, 4096), 4095)),
        mlp=mlp,
        trained=list(mlp.parameters()),
        encoder=encoder,
    )
    return inputs


def seconds_for(function, repeats):
    started = time.perf_counter()
    for _ in range(repeats):
        function()
    return (time.perf_counter() - started) / repeats


def steady_seconds(functions):
    """The best of some turns for each, after calls that generate kernels and pack weights."""
    warm = [min(seconds_for(function, 1) for _ in range(2)) for function in functions]
    for function, seconds in zip(functions, warm, strict=True):
        seconds_for(function, max(1, min(WARMING_CALLS, int(SECONDS_TO_WARM / seconds))))
    repeats = [max(1, int(SECONDS_PER_TURN / seconds)) for seconds in warm]
    turns = [list(map(seconds_for, functions, repeats)) for _ in range(TURNS if max(warm) < 0.05 else 2)]
    return [min(column) for column in zip(*turns, strict=True)]


def new_shape_seconds(expression):
    """The median first call, over numbers of rows that this call has not met."""
    settings = [NEW_SHAPE._replace(rows=NEW_SHAPE.rows + 1 + 7 * at) for at in range(NEW_SHAPES)]
    functions = [[function_of(expression, Inputs(t, setting)) for t in FRAMEWORKS] for setting in settings]
    turns = [[seconds_for(function, 1) for function in pair] for pair in functions]
    return [statistics.median(column) for column in zip(*turns, strict=True)]


def operator_seconds(expression, setting):
    """Ours and PyTorch's, or None where PyTorch has no such call."""
    try:
        (theirs := function_of(expression, Inputs(torch, setting)))()
    except (RuntimeError, IndexError, ValueError, BufferError):
        return None
    if setting is NEW_SHAPE:
        return new_shape_seconds(expression)
    return steady_seconds([function_of(expression, Inputs(evenflame, setting)), theirs])


def peak_growth(t, expression, setting):
    """The bytes by which a first call raises the peak memory of a forked process. None if it fails."""

    def peak():
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])

    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            function_of(expression, Inputs(t, setting._replace(rows=16, columns=16)))()  # It loads the code.
            function = function_of(expression, Inputs(t, setting))
            Path("/proc/self/clear_refs").write_text("5")
            before = peak()
            function()
            os.write(writer, str(peak() - before).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        reply = pipe.read()
    os.waitpid(child, 0)
    return int(reply) if reply else None


def timings(calls, settings, idioms):
    for expression, setting in itertools.product(calls, settings):
        try:
            if seconds := operator_seconds(expression, setting):
                yield expression, setting.name, *seconds
        except NoGradientError:
            continue
        except Exception as error:
            print(f"{expression} failed, {setting.name}: {error!r}", flush=True)
    inputs = [idiom_inputs(t) for t in FRAMEWORKS] if idioms else ()
    for name in idioms:
        yield name, "idiom", *steady_seconds([function_of(IDIOMS[name], own) for own in inputs])


def print_table(rows, worst):
    by_setting = collections.defaultdict(list)
    for _, setting, ours, theirs in rows:
        by_setting[setting].append(theirs / ours)
    by_setting["all"] = [ratio for ratios in by_setting.values() for ratio in ratios]
    print("| Setting | Calls | Geometric mean | Under 0.5x | Worst |\n| --- | --- | --- | --- | --- |")
    for setting, ratios in by_setting.items():
        mean, slow = statistics.geometric_mean(ratios), sum(ratio < 0.5 for ratio in ratios) / len(ratios)
        print(f"| {setting} | {len(ratios)} | {mean:.2f}x | {slow:.0%} | {min(ratios):.2f}x |")
    print()
    for name, setting, ours, theirs in sorted(rows, key=lambda row: row[3] / row[2])[:worst]:
        print(f"{theirs / ours:5.2f}x {ours * 1e6:9.1f} us  {name}  [{setting}]")


def print_memory(calls):
    for expression, backward in itertools.product(calls, (False, True)):
        ours, theirs = (peak_growth(t, expression, TEN_TIMES._replace(backward=backward)) for t in FRAMEWORKS)
        if ours is not None and theirs is not None and ours > 2 * max(theirs, SMALLEST_PEAK):
            print(f"{ours >> 20} MiB against {theirs >> 20}: {expression}{'  [backward]' * backward}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the calls that this regular expression finds")
    parser.add_argument("--setting", action="append", help="such as tiny, 'new shape', 'ten times' or idiom")
    parser.add_argument("--memory", action="store_true", help="list the calls that take over twice PyTorch's memory")
    parser.add_argument("--worst", type=int, default=40, help="how many calls to list")
    parser.add_argument("--save", type=Path, help="write every timing to this JSON file")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for t in FRAMEWORKS:
        t.set_num_threads(1)
    calls, left_out = operator_calls(*FRAMEWORKS)
    calls = [call for call in calls if re.search(options.pattern, call)]
    if options.memory:
        return print_memory(calls)
    settings = [x for x in (*SETTINGS, TEN_TIMES) if not options.setting or x.name in options.setting]
    idioms = [x for x in IDIOMS if re.search(options.pattern, x) and "idiom" in (options.setting or ["idiom"])]
    rows = list(timings(calls, settings, idioms))
    if options.save:
        options.save.write_text(json.dumps(rows))
    print_table(rows, options.worst)
    if not options.pattern:
        print(f"\nNot swept: {', '.join(left_out)}")


if __name__ == "__main__":
    main()
