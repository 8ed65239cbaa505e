"""Print the seconds for each token that distilgpt2 generates, the peak memory and the tokens."""

import json
import sys
import time
from pathlib import Path

# transformers imports it if it is there, which this does not need and which fails beside PyTorch for CPUs.
sys.modules["torchvision"] = None

from transformers import AutoModelForCausalLM, AutoTokenizer  # noqa: E402

NAME, NEW_TOKENS = "distilbert/distilgpt2", 64

model = AutoModelForCausalLM.from_pretrained(NAME)
prompt = AutoTokenizer.from_pretrained(NAME)("Once upon a time, in a small village by the sea,", return_tensors="pt")
for count in (4, NEW_TOKENS):
    started = time.perf_counter()
    tokens = model.generate(**prompt, min_new_tokens=count, max_new_tokens=count, do_sample=False)
    seconds = (time.perf_counter() - started) / count
peak = 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
print(json.dumps({"seconds": seconds, "peak": peak, "output": tokens[0].tolist()}))
