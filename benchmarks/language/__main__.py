"""Time greedy generation beside llama.cpp, and measure what quantizing costs in quality.

Each ratio is the peer's time over ours, from the best of several interleaved rounds. llama.cpp runs with and without
its flash attention, and the faster counts. Our steps are whole steps of transformers' `generate`. Bandwidth is the
share of the machine's that reading the weights once a step takes. Memory is the peak beyond the imports, over the size
of the weights and the key-value cache, with our kernels already on disk.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from benchmarks import limits
from evenflame._codegen.targets import host_target

FORMS = {"float32": "F32", "bfloat16": "BF16", "8": "Q8_0", "4": "Q4_0, pure", "4+8": "Q4_0"}
"""Our forms, and llama.cpp's of the same size. In "4+8" the head and the embedding have 8 bits."""
WORKLOADS = {"batch1": (1, 128), "batch8": (8, 128), "long": (1, 2000)}
NEW_TOKENS = 33
PASSAGE_TOKENS = 512


def passages(model, count, length):
    """Evenly spaced passages of Python's language reference, as `help` shows it."""
    text = "\n".join(topics[name] for name in sorted(topics))
    tokens = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json")).encode(text).ids
    return [tokens[start : start + length] for start in np.linspace(0, len(tokens) - length, count, dtype=int)]


@contextlib.contextmanager
def worker(engine, form, options):
    command = [sys.executable, "-m", "benchmarks.language.worker", engine, options.model, form, str(options.threads)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"OMP_NUM_THREADS": str(options.threads), "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    command.append(options.folder)
    made = Path(
        options.folder, f"{options.model.replace('/', '--')}.{form}.{'gguf' if 'llama' in engine else 'weights'}"
    )
    if not made.exists():  # In a process of its own, so that converting does not count in the peak memory.
        subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, check=True)
    with subprocess.Popen(command, env=environment, **pipes) as process:

        def ask(**request):
            print(json.dumps(request), file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                sys.exit(f"{engine} failed on the form {form}.")
            return json.loads(line)

        yield ask


def compare(engines, form, workload, options):
    """Print a row. The first engine is ours."""
    request = {"prompts": passages(options.model, *WORKLOADS[workload]), "count": NEW_TOKENS}
    with worker(engines[0], form, options) as ask:  # It fills the kernel cache, or LLVM would count in the peak memory.
        ask(**request)
    with contextlib.ExitStack() as stack:
        sides = [stack.enter_context(worker(engine, form, options)) for engine in engines]
        for ask in (*sides, sides[0]):  # The second call of ours is the first with nothing left to compile.
            ask(**request)
        rounds = [[ask(**request) for ask in sides] for _ in range(options.rounds)]
    cells = [form, workload]
    for phase in ("decode", "prefill"):
        ours, *peers = np.min([[answer[phase] for answer in answers] for answers in rounds], axis=0)
        cells += [f"{1e3 * ours:.1f}", f"{1e3 * min(peers):.1f}", f"{min(peers) / ours:.2f}x"]
    ours, *peers = rounds[-1]
    rate = ours["weights"] / min(answers[0]["decode"] for answers in rounds)
    share = rate / limits.bandwidth(host_target().name, options.threads)
    cells += [f"{share:.0%}", f"{ours['memory']:.2f}x", f"{min(peer['memory'] for peer in peers):.2f}x"]
    print("|", " | ".join(cells), "|", flush=True)


def speed(engines, forms, options):
    print("| Form | Work | Decode ms | Peer | Ratio | Prefill ms | Peer | Ratio | Bandwidth | Memory | Peer |")
    print("|" + " --- |" * 11)
    for workload in options.workloads:
        for form in forms:
            compare(engines, form, workload, options)


def quality(options):
    print("| Engine | Form | MB | Perplexity | KL divergence from float32 | Same top token |\n|" + " --- |" * 6)
    runs = [(engine, form) for form in options.forms if form[0].isdigit() for engine in ("evenflame", "llama.cpp")]
    texts = passages(options.model, options.passages, PASSAGE_TOKENS)
    with tempfile.TemporaryDirectory() as folder:
        for engine, form in [("evenflame", "float32"), *runs]:
            with worker(engine + " eager", form, options) as ask:
                answer = ask(passages=texts, reference=f"{folder}/float32")
            perplexity, divergence, agreement = answer["quality"]
            label = FORMS[form] if engine == "llama.cpp" else form
            figures = f"{answer['weights'] / 1e6:.0f} | {perplexity:.3f} | {divergence:.5f} | {agreement:.1%}"
            print(f"| {engine} | {label} | {figures} |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.language", description=__doc__)
    parser.add_argument("table", choices=["speed", "eager", "quality"], help="eager: unchanged float32, beside PyTorch")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Llama-shaped model")
    parser.add_argument("--forms", nargs="+", choices=list(FORMS), default=list(FORMS))
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=["batch1"])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--passages", type=int, default=4)
    parser.add_argument(
        "--folder", default=os.path.expanduser("~/.cache/evenflame-models"), help="for converted models"
    )
    options = parser.parse_args()
    os.makedirs(options.folder, exist_ok=True)
    if options.table == "speed":
        speed(["evenflame", "llama.cpp", "llama.cpp flash"], options.forms, options)
    elif options.table == "eager":
        speed(["evenflame eager", "pytorch eager"], ["float32"], options)
    else:
        quality(options)


if __name__ == "__main__":
    main()
