"""Sound programs, which `verify` must certify, and unsound ones, for which it must name the cause."""

import os
import textwrap

import pytest

from tests.processes import ROOT, evenflame, python

PRELUDE = "import os, random, sys, threading, time, numpy as np, torch; from torch import nn\n"
LOADED = """
    model = nn.Linear(2, 2)
    model.load_state_dict({"weight": torch.eye(2), "bias": torch.ones(2)})
"""
EXPORTED = """
    class Shifted(nn.Module):
        def forward(self, x):
            return x.relu() + 1
    torch.onnx.export(Shifted(), (torch.ones(2),), "model.onnx")
"""

SOUND = {
    "overwritten initialisation": LOADED
    + """
    nn.init.trunc_normal_(unused := torch.empty(3)).data_ptr()
    model(torch.randn(2))
    for batch in torch.utils.data.DataLoader(torch.arange(8.0).view(4, 2), 2):
        print(model(batch))
    """,
    "harmless disorder": """
    from concurrent.futures import ThreadPoolExecutor
    scores = {name: torch.tensor(len(name)).item() for name in {"real", "fakes"}}
    with ThreadPoolExecutor(3) as pool:
        print(sorted(scores.items()), list({2, 1}), list(pool.map(lambda n: torch.ones(n).sum().item(), range(6))))
    (buffer := torch.empty(4))[:2] = 1
    (filled := torch.empty(2)).numpy()[:] = 2
    torch.save(buffer.clone()[:2] + filled, f"{time.time()}.pt")
    print(time.time(), "seconds"), print(time.time(), file=open("run.times", "w"))
    torch.save(torch.zeros(2), "zeros.pt"), print(torch.load("zeros.pt"))
    open("appended.log", "a").write("done")
    print(f"{time.strftime('%X')}.{time.time_ns()} saved\\n\\r{time.time()}", file=sys.stderr)
    """,
    "silent": LOADED + "    y = model(torch.ones(2))",
    "copied layers": """
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4), 2).eval()
    model.load_state_dict({name: torch.full(x.shape, 0.5) for name, x in model.state_dict().items()}, assign=True)
    print(model(torch.arange(8.0).view(2, 4)))
    """,
    "workers": """
    for batch in torch.utils.data.DataLoader(range(4), 2, num_workers=2):
        print(batch)
    """,
    "seeded dropout": "torch.manual_seed(0); print(nn.Dropout()(torch.ones(9)))",
    "onnx": EXPORTED + '    print(torch.onnx.load("model.onnx")(torch.ones(2)))',
}

UNSOUND = {
    "uninitialised": ("w = nn.Parameter(torch.empty(2, 2))\nprint(torch.ones(2) @ w)", "uninitialised", "program.py:2"),
    "printed": ("print(torch.ones(1), random.random())", "print different text", "--ignore"),
    "saved": ("np.save('out.npy', torch.ones(2).numpy() * np.random.rand())", "different bytes", "out.npy"),
    "other thread": (
        "torch.ones(1) + 1; threading.Thread(target=lambda: f'{torch.rand(1).item():.0f}').start()",
        "not the main one",
        "another seed",
    ),
    "set of two": ("print(torch.tensor([list({'real', 'fake'}).index('real')]) + 1)", "Sort the set"),
    "library": (
        "import installed\nprint(installed.noise() + 1)",
        "installed.py:3",
        "program.py:3  print(installed.noise",
    ),
    "partly initialised": ("(w := torch.empty(3))[:2] = 1\nprint(w.sum())", "uninitialised", "program.py:2"),
    "silent and uninitialised": ("y = torch.Tensor(2, 2).sum(0)", "uninitialised"),
    "grown": ("print(torch.ones(1).resize_(3).sum())", "uninitialised memory"),
    "lucky": ("print(torch.rand(1) < 1 - 1e-7)", "by luck", "program.py:2"),
    "hidden by rounding": ("print(f'{(1 + torch.rand(1) / 1000).item():.1f}')", "another seed"),
    "logged": ("print(torch.ones(1).item(), os.getpid(), file=sys.stderr)", "standard error"),
    "safetensors": (
        "from safetensors.torch import save_file; torch.ones(1).item(); save_file({'x': torch.rand(2)}, 'x.st')",
        "differ",
    ),
    "race": (
        """
        torch.manual_seed(0)
        drawn = {}
        threads = [threading.Thread(target=lambda n=n: drawn.update({n: torch.rand(1)})) for n in range(2)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(drawn[0])
        """,
        "differs",
    ),
    "shuffled": ("print(list(torch.utils.data.DataLoader(range(20), 20, shuffle=True)))", "differ"),
    "partly loaded": (
        "model = nn.Linear(2, 2)\nmodel.load_state_dict({'weight': torch.eye(2)}, False)\nprint(model(torch.ones(2)))",
        "program.py:2",
        "another seed",
    ),
    "fails elsewhere": ("print(torch.ones(1)); assert torch.get_num_threads() > 1", "AssertionError", "of threads"),
    "onnx": (
        EXPORTED + '    x = torch.from_numpy(np.random.rand(2).astype("f"))\n'
        '    print(torch.onnx.load("model.onnx")(x))',
        "Relu",
    ),
}

# Each program is run several times, so by default only one of each kind of fault is.
QUICK = {"overwritten initialisation", "harmless disorder", "uninitialised", "saved", "other thread", "set of two"}


def rows(table):
    return [name for name in table if name in QUICK or os.environ.get("WHOLE_TABLE")]


def verdict(folder, source, *options, status):
    (library := folder / "site-packages").mkdir(exist_ok=True)
    (library / "installed.py").write_text("import torch\ndef noise():\n    return torch.rand(2)\n")
    (folder / "program.py").write_text(PRELUDE + textwrap.dedent(source))
    path = os.pathsep.join([str(ROOT / "src"), str(library)])
    return evenflame("verify", *options, "program.py", cwd=folder, status=status, PYTHONPATH=path).stdout


@pytest.mark.parametrize("name", rows(SOUND))
def test_a_sound_program_is_certified(name, tmp_path):
    printed = verdict(tmp_path, SOUND[name], "--ignore", "seconds", "--ignore", r"\.times$", status=0)
    assert "Reproducible" in printed and "Not covered" in printed


@pytest.mark.parametrize("name", rows(UNSOUND))
def test_an_unsound_program_is_explained(name, tmp_path):
    source, *expected = UNSOUND[name]
    printed = verdict(tmp_path, source, status=1)
    assert [part for part in expected if part not in printed] == [], printed


def test_a_random_node_of_an_onnx_file_is_named(tmp_path):
    from onnx import parser, save

    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[2] x) => (float[2] y) { y = RandomNormalLike(x) }'
    (model := parser.parse_model(text)).graph.node[0].name = "jitter"
    save(model, tmp_path / "model.onnx")
    assert "jitter" in evenflame("verify", tmp_path / "model.onnx", status=1).stdout


def test_reversing_turns_round_every_set_whose_order_is_left_to_chance():
    source = """
        from evenflame._tracing.variations import reverse_sets
        sets = [{"a", "b"}, frozenset({("a", 1), ("b", 2)}), {1, 2}]
        before = [[x for x in items] for items in sets]
        reverse_sets()
        assert [[x for x in items] for items in sets] == [before[0][::-1], before[1][::-1], before[2]]
    """
    python("-c", textwrap.dedent(source))
