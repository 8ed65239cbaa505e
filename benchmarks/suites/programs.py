"""Other people's programs, unchanged. Two rows need checkouts, named by NANOGPT_DIR and PYTORCH_EXAMPLES_DIR."""

import contextlib
import itertools
import json
import os
import pickle
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.workload import Workload

NANOGPT, EXAMPLES = os.environ.get("NANOGPT_DIR"), os.environ.get("PYTORCH_EXAMPLES_DIR")
WARM_UP, TIMED = 3, 12
SHAKESPEARE_CHARACTERS, WIKITEXT_WORDS = 65, 33278

# What nanoGPT's README gives for a CPU.
NANOGPT_OPTIONS = """
    config/train_shakespeare_char.py --device=cpu --compile=False --eval_iters=1 --log_interval=1 --block_size=64
    --batch_size=12 --n_layer=4 --n_head=4 --n_embd=128 --dropout=0.0
"""


@contextlib.contextmanager
def output_of(t, *program, folder=None):
    launcher = ["-m", "evenflame", "run"] if t.__name__ == "evenflame" else []
    threads = dict.fromkeys(["OMP_NUM_THREADS", "EVENFLAME_NUM_THREADS"], str(t.get_num_threads()))
    variables = {**os.environ, **threads, "PYTHONUNBUFFERED": "1"}
    command = [sys.executable, *launcher, *program]
    with subprocess.Popen(command, cwd=folder, env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout
        finally:
            process.kill()


def reported_time(lines, pattern):
    """The median of the milliseconds that the program itself prints."""
    times = (float(found[1]) for line in lines if (found := re.search(pattern, line)))
    return {"seconds": statistics.median(itertools.islice(times, WARM_UP, WARM_UP + TIMED)) / 1000}


def nanogpt(t):
    def call():
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(NANOGPT, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".git", "data", "out*"))
            (data := Path(folder, "data", "shakespeare_char")).mkdir(parents=True)
            (data / "meta.pkl").write_bytes(pickle.dumps({"vocab_size": SHAKESPEARE_CHARACTERS}))
            for part in ("train.bin", "val.bin"):
                np.random.default_rng(0).integers(SHAKESPEARE_CHARACTERS, size=10**5, dtype="u2").tofile(data / part)
            with output_of(t, "train.py", *NANOGPT_OPTIONS.split(), folder=folder) as lines:
                return reported_time(lines, r"time ([\d.]+)ms")

    return call


def word_language_model(t):
    def call():
        script = Path(EXAMPLES, "word_language_model", "main.py").resolve()
        words = [f"w{number}" for number in np.random.default_rng(0).permutation(WIKITEXT_WORDS - 1)]
        with tempfile.TemporaryDirectory() as folder:
            for part, count in (("train", len(words)), ("valid", 100), ("test", 100)):
                Path(folder, f"{part}.txt").write_text(" ".join(words[:count]))
            with output_of(t, script, "--data", ".", "--log-interval", "1", folder=folder) as lines:
                return reported_time(lines, r"ms/batch +([\d.]+)")

    return call


def generate(t):
    def call():
        with output_of(t, Path(__file__).parent.parent / "scripts" / "generate.py") as lines:
            return json.loads(lines.readline())

    return call


WORKLOADS = [Workload("distilgpt2 generate, a token", generate, tolerance=0, self_timed=True, memory=True)]
if NANOGPT:
    WORKLOADS.append(Workload("nanoGPT train.py, an iteration", nanogpt, 1.2, tolerance=None, self_timed=True))
if EXAMPLES:
    name = "word_language_model LSTM, a batch"
    WORKLOADS.append(Workload(name, word_language_model, 1.2, tolerance=None, self_timed=True))
