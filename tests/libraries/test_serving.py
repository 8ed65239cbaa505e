"""Under transformers' own batching, server and drafting, a request gets what it gets alone."""

import json
import random
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.processes import environment, evenflame

pytestmark = pytest.mark.peers

PROGRAM = Path(__file__).with_name("programs") / "batching.py"
REQUESTS = 32


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The program checks `generate_batch`, drafting and `static=True` on a small model, and then saves that."""
    folder = tmp_path_factory.mktemp("model")
    evenflame("run", PROGRAM, folder)
    return str(folder)


@pytest.fixture
def server(model, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "evenflame", "run", "-m", "transformers.cli.transformers", "serve", model]
    command += ["--continuous-batching", "--cb-num-blocks", "64", "--cb-max-batch-tokens", "96"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    log = tmp_path / "log"
    with log.open("w") as output:
        process = subprocess.Popen(command, env=environment(HF_HUB_OFFLINE=1), stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 300
        while not is_listening(port):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_each_request_gets_the_text_that_it_gets_alone(model, server):
    stream = random.Random(0)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    prompts = [" ".join(f"w{stream.randrange(200)}" for _ in range(stream.randint(1, 150))) for _ in range(REQUESTS)]
    lengths = [stream.randint(4, 16) for _ in prompts]

    def ask(prompt, length, delay=0):
        time.sleep(delay)
        body = {"model": model, "messages": [{"role": "user", "content": prompt}], "max_tokens": length}
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{server}/v1/chat/completions", json.dumps(body).encode(), headers)
        with opener.open(request, timeout=300) as response:
            return json.load(response)["choices"][0]["message"]["content"]

    with ThreadPoolExecutor(REQUESTS) as pool:
        together = list(pool.map(ask, prompts, lengths, [stream.uniform(0, 0.5) for _ in prompts]))
    assert together == list(map(ask, prompts, lengths))
    assert len(set(together)) == REQUESTS
