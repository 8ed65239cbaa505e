"""transformers, with real weights."""

import tempfile

import torch
from results import IS_EVENFLAME, keep, main, noise, same_weights

# isort: split
import transformers as hf

PROMPTS = ["The capital of France is", "Once upon a time, in a small village by the sea, there"]


def load(kind, name, **options):
    return kind.from_pretrained(name, dtype=torch.float32), hf.AutoTokenizer.from_pretrained(name, **options)


def fine_tune(name, model, loss_of):
    """One step, without dropout, whose draws would differ."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    (before := loss_of()).backward()
    keep(f"{name} gradient", torch.stack([x.grad.double().norm() for x in model.parameters() if x.grad is not None]))
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    with torch.no_grad():
        after = loss_of()
    assert after < before
    keep(f"{name} losses", [before.item(), after.item()])


def check_decoding(name, model, batch, full_pass):
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    generated = model.generate(**batch, max_new_tokens=8, **options)
    cached = torch.stack(generated.logits, 1)
    keep(f"{name} tokens", generated.sequences)
    keep(f"{name} logits", cached)
    if IS_EVENFLAME:
        with torch.no_grad():
            full = full_pass(generated.sequences[:, :-1]).logits[:, -cached.shape[1] :]
        assert torch.equal(cached, full), f"{name}: cached decoding differs from the full pass"


def causal(name):
    model, tokenizer = load(hf.AutoModelForCausalLM, name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(PROMPTS[1], return_tensors="pt")
    check_decoding(name, model, batch, model)
    padded = tokenizer(PROMPTS, return_tensors="pt", padding=True)
    keep(f"{name} padded", model.generate(**padded, max_new_tokens=4, do_sample=False))
    fine_tune(name, model, lambda: model(**batch, labels=batch["input_ids"]).loss)


def gpt2():
    causal("distilbert/distilgpt2")


def llama():
    causal("HuggingFaceTB/SmolLM2-135M-Instruct")


def t5():
    model, tokenizer = load(hf.AutoModelForSeq2SeqLM, "google-t5/t5-small")
    batch = tokenizer("translate English to German: The house by the sea is wonderful.", return_tensors="pt")
    check_decoding("t5", model, batch, lambda tokens: model(**batch, decoder_input_ids=tokens))
    keep("t5 beams", model.generate(**batch, num_beams=2, max_new_tokens=4))
    labels = tokenizer("Das Haus ist gut.", return_tensors="pt")["input_ids"]
    fine_tune("t5", model, lambda: model(**batch, labels=labels).loss)


def minilm():
    model, tokenizer = load(hf.AutoModel, "sentence-transformers/all-MiniLM-L6-v2")
    batch = tokenizer(PROMPTS, return_tensors="pt", padding=True)
    keep("minilm", model(**batch).last_hidden_state[batch["attention_mask"].bool()])
    fine_tune("minilm", model, lambda: torch.cosine_similarity(*model(**batch).last_hidden_state[:, 0], dim=0))
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        again = hf.AutoModel.from_pretrained(folder)
        assert torch.equal(again(**batch).last_hidden_state, model(**batch).last_hidden_state)


def tiny_models():
    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    vit = same_weights(hf.ViTForImageClassification(hf.ViTConfig(image_size=16, patch_size=8, **small)))
    fine_tune("vit", vit, lambda: vit(noise(2, 3, 16, 16), labels=torch.tensor([0, 1])).loss)
    bert = same_weights(hf.BertForTokenClassification(hf.BertConfig(vocab_size=9, **small)))
    fine_tune("bert", bert, lambda: bert(torch.tensor([[1, 5, 7]]), labels=torch.tensor([[0, 1, -100]])).loss)


main(gpt2, llama, t5, minilm, tiny_models)
