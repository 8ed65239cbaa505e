"""Published models, which are downloaded."""

import numpy as np
import pytest

import evenflame as ef
from benchmarks.suites.onnx_files import MINILM, VOICE, downloaded, phonemes, tokens
from tests.onnx.models import assert_all_match, on_onnxruntime
from tests.processes import ROOT, python

pytestmark = pytest.mark.peers


def test_minilm_matches_and_a_sentence_ignores_its_batch():
    model, (ids, _, types) = ef.onnx.load(downloaded(MINILM)), tokens(3, 70)
    mask = (np.arange(70) < np.array([[70], [9], [33]])).astype(np.int64)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
    first = model(**inputs)
    assert_all_match(first, on_onnxruntime(downloaded(MINILM), **inputs), 1e-4)
    assert ef.compiler.explain(model, **inputs).engines["evenflame"].count("scaled_dot_product_attention") == 6
    assert ef.equal(model(**inputs), first)
    for row, length in ((1, 9), (2, 33)):
        assert ef.equal(model(*(x[row : row + 1, :length] for x in inputs.values()))[0], first[row, :length])


def test_the_piper_voice_matches_without_noise():
    model = ef.onnx.load(downloaded(VOICE))
    for count in (31, 12):
        inputs = {x.name: array for x, array in zip(model.inputs, phonemes(count), strict=True)}
        assert_all_match(first := model(**inputs), on_onnxruntime(downloaded(VOICE), **inputs), 1e-3)
    ef.compiler.explain(model, **inputs)
    assert ef.equal(model(**inputs), first)


def test_the_embedding_example():
    printed = python(ROOT / "examples/embeddings.py").stdout
    assert "A cat dozes in the sun" in printed.splitlines()[1] and "the same bits" in printed
