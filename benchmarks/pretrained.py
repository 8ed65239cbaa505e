"""Plain `compile` against eager mode, both evenflame's, on transformers' models with their real weights.

Each side has a process of its own. They take turns, and each round has inputs of its own, so lengths keep changing.
A ratio is the median over rounds of eager time over compiled time. Memory is the peak beyond the imports.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

SENTENCES = [line for name in sorted(topics) for line in " ".join(topics[name].split()).split(". ") if len(line) < 600]
NEW_TOKENS = 32
WARM_ROUNDS = 2


def generation(name):
    def setup(torch, transformers):
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "eos_token_id": None, "pad_token_id": 0}
        return [model], lambda turn: model.generate(**tokenizer(SENTENCES[40 * turn], return_tensors="pt"), **options)

    return setup


def embedding(torch, transformers, name="sentence-transformers/all-MiniLM-L6-v2"):
    model, tokenizer = transformers.AutoModel.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)

    def run(turn):
        sentences = SENTENCES[60 * turn : 60 * (turn + 1)]
        return torch.cat([model(**tokenizer(x, return_tensors="pt")).pooler_output for x in sentences])

    return [model], run


def classification(torch, transformers):
    model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return [model], lambda turn: torch.cat([model(torch.randn(1, 3, 224, 224)).logits for _ in range(2)])


def transcription(torch, transformers):
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    options = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "language": "en"}
    # `generate` calls the encoder directly.
    return [model, model.model.encoder], lambda turn: model.generate(torch.randn(1, 80, 3000), **options)


MODELS = {
    "gpt2": generation("openai-community/gpt2"),
    "SmolLM2": generation("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "MiniLM": embedding,
    "ViT": classification,
    "whisper": transcription,
}


def memory(field):
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


def serve(name, side, threads):
    """Answer each round's number with its seconds, its result's digest and the peak memory so far."""
    import evenflame.compat

    evenflame.compat.install()
    sys.modules["torchvision"] = None  # transformers would import it, and nothing here needs it.
    import torch
    import transformers.modeling_utils

    transformers.logging.set_verbosity_error()
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    after_imports = memory("VmRSS")
    modules, run = MODELS[name](torch, transformers)
    for module in modules if side == "compiled" else ():
        module.compile()
    # With one thread, CPU time leaves out what other processes take.
    clock = time.process_time if threads == 1 else time.perf_counter
    for line in sys.stdin:
        torch.manual_seed(int(line))
        started = clock()
        result = run(int(line))
        print(json.dumps([clock() - started, evenflame.digest(result), memory("VmHWM") - after_imports]), flush=True)


def compare(name, options):
    command = [sys.executable, "-m", __spec__.name, name, "--threads", str(options.threads), "--side"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    pipes["env"] = os.environ | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}

    def ask(side, turn):
        print(turn, file=side.stdin, flush=True)
        return json.loads(side.stdout.readline())

    with (
        subprocess.Popen([*command, "eager"], **pipes) as one,
        subprocess.Popen([*command, "compiled"], **pipes) as two,
    ):
        rounds = [(ask(one, turn), ask(two, turn)) for turn in range(WARM_ROUNDS + options.rounds)]
    if any(eager[1] != compiled[1] for eager, compiled in rounds):
        sys.exit(f"{name}: the compiled results differ.")
    ratio = statistics.median(eager[0] / compiled[0] for eager, compiled in rounds[WARM_ROUNDS:])
    (seconds, _, peak), (_, _, compiled_peak) = rounds[-1]
    warming = sum(compiled[0] - eager[0] for eager, compiled in rounds[:WARM_ROUNDS])
    print(
        f"| {name} | {seconds:.2f} | {ratio:.2f}x | {warming:.1f} | {peak:.0f} | {compiled_peak / peak:.2f}x |",
        flush=True,
    )
    return ratio


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pretrained", description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        return serve(options.models[0], options.side, options.threads)
    print("| Model | Eager s | Compiled speed | Warm-up s | Eager MiB | Compiled memory |\n|" + " --- |" * 6)
    print(f"Geometric mean: {statistics.geometric_mean([compare(name, options) for name in options.models]):.2f}x")


if __name__ == "__main__":
    main()
