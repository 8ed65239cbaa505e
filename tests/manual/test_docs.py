"""Each page's Python blocks run as one program, in an empty folder. Pages that need a peer are marked."""

import re

import pytest

from tests.processes import ROOT, python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NEEDS_PEERS = re.compile(r"onnx|onednn|mkldnn|transformers|safetensors\.torch")


def programs():
    for page in PAGES:
        if source := "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)):
            yield pytest.param(source, id=page.name, marks=[pytest.mark.peers] if NEEDS_PEERS.search(source) else [])


@pytest.mark.parametrize("source", list(programs()))
def test_the_examples_run(source, tmp_path):
    (tmp_path / "page.py").write_text(source)
    python("page.py", cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+\.\w+)[^)]*\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
