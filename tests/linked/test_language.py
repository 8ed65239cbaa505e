"""transformers' Trainer, peft and sentence-transformers, on tiny random models."""

import copy

import numpy as np
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast, Trainer, TrainingArguments

import evenflame as ef

COUNTING = [{"input_ids": (ids := (torch.arange(6) + start) % 12), "labels": ids} for start in range(12)]


def gpt(dropout=0.1):
    torch.manual_seed(0)
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    sizes = {"vocab_size": 12, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(**sizes, **rates, bos_token_id=None, eos_token_id=None))


def with_lora(model):
    config = LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.2, target_modules=["c_attn"], fan_in_fan_out=True)
    return get_peft_model(model, config)


def trainer(model, **settings):
    quiet = {"report_to": "none", "disable_tqdm": True, "per_device_train_batch_size": 4, "learning_rate": 1e-2}
    return Trainer(model, TrainingArguments("out", **quiet, **settings), train_dataset=COUNTING)


def test_the_trainer_teaches_a_model_to_count():
    trainer(model := gpt(), max_steps=60, save_strategy="no").train()
    assert model.eval().generate(torch.tensor([[9]]), max_length=6).tolist() == [[9, 10, 11, 0, 1, 2]]


def test_a_lora_run_has_one_digest_on_any_threads_and_when_resumed(threads):
    def digest(count, start=None):
        model = with_lora(gpt())
        with threads(count):
            trainer(model, max_steps=8, save_steps=4).train(start)
        return ef.digest(model.state_dict())

    assert digest(1) == digest(2) == digest(2, "out/checkpoint-4") != ef.digest(with_lora(gpt()).state_dict())


def test_an_adapter_is_saved_loaded_and_merged_as_its_formula_says():
    base = gpt().eval()
    model = with_lora(copy.deepcopy(base)).eval()
    layer = model.transformer.h[0].attn.c_attn
    torch.nn.init.normal_(layer.lora_B["default"].weight)
    model.save_pretrained("adapter")
    a, b = (x["default"].weight.detach().numpy() for x in (layer.lora_A, layer.lora_B))
    expected = layer.base_layer.weight.numpy() + (b @ a).T
    merged = PeftModel.from_pretrained(base, "adapter").merge_and_unload()
    np.testing.assert_allclose(merged.transformer.h[0].attn.c_attn.weight, expected, atol=1e-6)
    torch.testing.assert_close(*(x(COUNTING[0]["input_ids"][None]).logits for x in (merged, model)))


def test_a_sentence_is_embedded_as_the_mean_of_its_tokens_in_any_batch():
    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(["<pad>", *"abcde"])}, "<pad>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>").save_pretrained("tiny")
    (model := gpt().transformer.eval()).save_pretrained("tiny")
    encoder = SentenceTransformer("./tiny")
    alone, together = encoder.encode(["a b"]), encoder.encode(["e d c b a", "a b"])
    tokens = model(torch.tensor([[1, 2]])).last_hidden_state.detach().numpy()
    np.testing.assert_allclose(alone, tokens.mean(1), atol=1e-6)
    assert np.array_equal(alone[0], together[1])
