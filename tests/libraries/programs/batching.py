"""Check each way of generating against plain `generate`, on a small random decoder. Then save it for a server."""

import copy
import sys

sys.modules["torchvision"] = None  # transformers would import it, and nothing here needs it.

import tokenizers  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402

from evenflame._compiler.jit.compiled import compiled_of  # noqa: E402

WORDS = 200
GREEDY = transformers.GenerationConfig(max_new_tokens=8, do_sample=False, pad_token_id=0)


def decoder(layers):
    sizes = {"hidden_size": 96, "intermediate_size": 160, "num_attention_heads": 6, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=WORDS, num_hidden_layers=layers, initializer_range=0.2, **sizes)
    config.bos_token_id = config.eos_token_id = None
    return transformers.LlamaForCausalLM(config).eval()


def generated(model, prompt, **options):
    """The new tokens, and the logits that each was chosen from."""
    config = copy.copy(GREEDY)
    config.update(output_logits=True, return_dict_in_generate=True, cache_implementation=options.pop("cache", None))
    result = model.generate(torch.tensor([prompt]), generation_config=config, **options)
    return result.sequences[0, len(prompt) :].tolist(), torch.cat(result.logits)


def check_batches(model, prompts, alone):
    def batched(prompts):
        # Few tokens a step, so that prompts are cut in pieces and share steps with other requests' decoding.
        settings = transformers.ContinuousBatchingConfig(return_logprobs=True, num_blocks=32, max_batch_tokens=48)
        results = model.generate_batch(prompts, GREEDY, continuous_batching_config=settings, progress_bar=False)
        return {tuple(x.prompt_ids): (x.generated_tokens, x.logprobs) for x in results.values()}

    together = batched(prompts)
    for prompt, (tokens, _) in zip(prompts, alone, strict=True):
        assert together[tuple(prompt)][0] == tokens
    for few in (prompts[:1], prompts[:0:-2]):
        assert batched(few).items() <= together.items()


def check_same(found, expected):
    assert found[0] == expected[0] and torch.equal(found[1], expected[1])


def check_static(model, prompts, alone):
    model.compile(static=True)
    for prompt, expected in zip(prompts[::-1], alone[::-1], strict=True):
        check_same(generated(model, prompt, cache="static"), expected)
    assert sum(case.replayed for case in compiled_of(model).cases) >= 5 * len(prompts)
    check_same(generated(model, prompts[0]), alone[0])
    assert any("DynamicCache" in reason for reason in compiled_of(model).cases.obstacles.values())


def save_for_serving(model, folder):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{at}": at for at in range(WORDS)}, unk_token="w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    template = "{% for message in messages %}{{ message['content'] }} {% endfor %}"
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template).save_pretrained(folder)
    model.save_pretrained(folder)


def main(folder):
    torch.manual_seed(0)
    model = decoder(2)
    prompts = [torch.randint(1, WORDS, (length,)).tolist() for length in (1, 2, 5, 17, 40, 70)]
    alone = [generated(model, prompt) for prompt in prompts]
    check_batches(model, prompts, alone)
    for drafter in (decoder(1), copy.deepcopy(model)):  # One is mostly wrong, and the other always right.
        check_same(generated(model, prompts[3], assistant_model=drafter), alone[3])
    check_same(generated(model, prompts[5], prompt_lookup_num_tokens=3), alone[5])
    check_static(copy.deepcopy(model), prompts, alone)
    save_for_serving(model, folder)


main(*sys.argv[1:])
