"""One engine with one form of a model, in a process of its own. It answers a line of JSON with a line of JSON."""

import functools
import json
import sys
import time
from pathlib import Path

import numpy as np


def _memory(field):
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


def _engine(name, folder):
    if name.startswith("llama.cpp"):
        from benchmarks.language.llama_side import Side

        return functools.partial(Side, folder=folder, flash_attention=name.endswith("flash"))
    if name.startswith("evenflame"):
        import evenflame.quantization  # noqa: F401  (Memory is counted from after the imports.)
        from evenflame.compat import install

        install()
    from benchmarks.language.transformers_side import Side

    return functools.partial(Side, folder=folder, compiled=not name.endswith("eager"))


def _log_softmax(logits):
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True, dtype=np.float64)).astype(np.float32)


def _quality(side, passages, reference):
    """Sums over the second half of each passage. The first engine to run writes the reference."""
    losses, divergences, agreements = [], [], []
    for number, tokens in enumerate(np.array(passages)):
        half, path = len(tokens) // 2, Path(f"{reference}.{number}.npy")
        found = _log_softmax(side.logits(tokens)[half - 1 : -1])
        if not path.exists():
            np.save(path, found)
        wanted = np.load(path)
        losses += list(-found[np.arange(half), tokens[half:]])
        divergences += list((np.exp(wanted) * (wanted - found)).sum(-1, dtype=np.float64))
        agreements += list(found.argmax(-1) == wanted.argmax(-1))
    return [float(x) for x in (np.exp(np.mean(losses)), np.mean(divergences), np.mean(agreements))]


def main(engine, model, form, threads, folder):
    make = _engine(engine, folder)
    after_imports = _memory("VmRSS")
    side = make(model, form, int(threads))
    # With one thread, CPU time leaves out what other processes take.
    clock = time.process_time if threads == "1" else time.perf_counter
    for line in sys.stdin:
        request = json.loads(line)
        if "passages" in request:
            answer = {"quality": _quality(side, **request)}
        else:
            prompts = np.array(request["prompts"])
            steps = np.diff(side.generate(prompts, request["count"], clock))
            cache = side.cache_bytes_per_token * (prompts.size + len(prompts) * request["count"])
            memory = (_memory("VmHWM") - after_imports) / (side.weight_bytes + cache)
            answer = {"prefill": steps[0], "decode": float(np.mean(steps[1:])), "memory": memory}
        print(json.dumps(answer | {"weights": side.weight_bytes}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
