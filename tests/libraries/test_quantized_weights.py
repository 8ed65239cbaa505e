from pathlib import Path

import pytest

from tests.processes import ROOT, evenflame

pytestmark = pytest.mark.peers


def test_quantized_models_generate_compile_export_load_and_train_adapters():
    evenflame("run", Path(__file__).with_name("programs") / "quantized_weights.py")


def test_other_decoders_step_without_python_and_keep_their_bits():
    evenflame("run", Path(__file__).with_name("programs") / "decoders.py")


def test_the_chat_example_answers_with_the_same_logits_everywhere():
    printed = evenflame("run", ROOT / "examples/chat.py", "What is the capital of France?", "--tokens", 12).stdout
    assert "Paris" in printed
    assert "[logits 5b087423744f4e0c]" in printed
