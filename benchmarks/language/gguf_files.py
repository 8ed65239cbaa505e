"""Write a Llama-shaped model from the hub as llama.cpp's files, and quantize those with llama.cpp's own quantizer."""

import ctypes
import json
from pathlib import Path

import gguf
import llama_cpp
import ml_dtypes  # noqa: F401  (It lets NumPy read bfloat16.)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

FILE_TYPES = {
    "bfloat16": llama_cpp.LLAMA_FTYPE_MOSTLY_BF16,
    "8": llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0,
    "4": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0,
    "4+8": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0,
}


def _write_float32(model, path):
    config = json.loads(Path(hf_hub_download(model, "config.json")).read_text())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(head_size)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("no_vocab")  # Both sides are given token numbers.
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(hf_hub_download(model, "model.safetensors")).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates a head's first half with its second, and llama.cpp rotates neighbours.
            weight = weight.reshape(-1, 2, head_size // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_file(model, form, folder):
    """The path of a model in one of the benchmark's forms. It is made on first use."""
    path = Path(folder, f"{model.replace('/', '--')}.{form}.gguf")
    if not path.exists():
        unfinished = path.with_suffix(".part")
        if form == "float32":
            _write_float32(model, unfinished)
        else:
            options = llama_cpp.llama_model_quantize_default_params()
            options.ftype = FILE_TYPES[form]
            # By default Q4_0 keeps the head in more bits, which is the form "4+8".
            options.pure = form == "4"
            source = gguf_file(model, "float32", folder)
            if llama_cpp.llama_model_quantize(bytes(source), bytes(unfinished), ctypes.byref(options)):
                raise RuntimeError(f"llama.cpp could not quantize {source}")
        unfinished.replace(path)
    return path
