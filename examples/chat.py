"""Chat with SmolLM2 in 4 bits. The digest of an answer's logits is the same on every CPU, with any number of threads.

pip install transformers
evenflame run examples/chat.py "What is the capital of France?" "And of Italy?"
"""

import argparse
import sys

from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import evenflame as ef


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("messages", nargs="*", help="by default, the lines of the standard input")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--bits", type=int, choices=[4, 8], default=4)
    parser.add_argument("--tokens", type=int, default=128, help="the most in one answer")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model)
    ef.quantization.quantize_weights(model, bits=arguments.bits).float()
    model.compile(static=True)

    conversation = []
    for message in arguments.messages or sys.stdin:
        conversation.append({"role": "user", "content": message.strip()})
        prompt = tokenizer.apply_chat_template(conversation, add_generation_prompt=True, return_tensors="pt")
        answer = model.generate(
            **prompt,
            max_new_tokens=arguments.tokens,
            do_sample=False,
            cache_implementation="static",
            streamer=TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True),
            output_logits=True,
            return_dict_in_generate=True,
        )
        print(f"[logits {ef.digest(answer.logits)[:16]}]")
        text = tokenizer.decode(answer.sequences[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
        conversation.append({"role": "assistant", "content": text})


if __name__ == "__main__":
    main()
