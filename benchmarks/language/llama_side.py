"""llama.cpp, through its C interface: no Python wrapper's sampling is counted against it."""

import ctypes

import llama_cpp
import numpy as np

from benchmarks.language.gguf_files import gguf_file

_SILENCE = llama_cpp.llama_log_callback(lambda level, text, data: None)
llama_cpp.llama_log_set(_SILENCE, ctypes.c_void_p())
llama_cpp.llama_backend_init()


class Side:
    def __init__(self, model, form, threads, folder, flash_attention):
        path = gguf_file(model, form, folder)
        self.weight_bytes = path.stat().st_size
        self.model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        self.vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(self.model))
        layers, heads = llama_cpp.llama_model_n_layer(self.model), llama_cpp.llama_model_n_head(self.model)
        head_size = llama_cpp.llama_model_n_embd(self.model) // heads
        # Its keys and values are float16.
        self.cache_bytes_per_token = layers * 2 * llama_cpp.llama_model_n_head_kv(self.model) * head_size * 2
        self.threads, self.flash_attention = threads, flash_attention

    def _context(self, sequences, length):
        options = llama_cpp.llama_context_default_params()
        options.n_ctx = options.n_batch = sequences * -(-length // 256) * 256
        options.n_seq_max = sequences
        options.n_threads = options.n_threads_batch = self.threads
        options.flash_attn_type = int(self.flash_attention)
        return llama_cpp.llama_init_from_model(self.model, options)

    def _decode(self, context, tokens, position, wanted):
        """The logits of the last `wanted` of each sequence's new tokens, as a view that the next call overwrites."""
        batch = llama_cpp.llama_batch_init(tokens.size, 0, 1)
        batch.n_tokens = tokens.size
        for at, ((sequence, offset), token) in enumerate(np.ndenumerate(tokens)):
            batch.token[at], batch.pos[at], batch.n_seq_id[at] = token, position + offset, 1
            batch.seq_id[at][0], batch.logits[at] = sequence, offset >= tokens.shape[1] - wanted
        if llama_cpp.llama_decode(context, batch):
            raise RuntimeError("llama_decode failed")
        llama_cpp.llama_batch_free(batch)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits(context), (len(tokens), wanted, self.vocabulary))

    def generate(self, prompts, count, clock):
        """The time at the start, and after each of `count` greedy tokens."""
        context = self._context(len(prompts), prompts.shape[1] + count)
        times, tokens, position = [clock()], prompts, 0
        for _ in range(count):
            logits = self._decode(context, tokens, position, 1)
            position += tokens.shape[1]
            tokens = logits.argmax(-1)
            times.append(clock())
        llama_cpp.llama_free(context)
        return times

    def logits(self, tokens):
        context = self._context(1, len(tokens))
        logits = self._decode(context, tokens[None], 0, len(tokens))[0].copy()
        llama_cpp.llama_free(context)
        return logits
