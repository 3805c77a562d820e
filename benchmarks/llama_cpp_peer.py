"""llama.cpp, on a GGUF file that is written from the same transformers model."""

import ctypes
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np

FORMATS = {"int8": llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0, "int4": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0}
_silence = llama_cpp.llama_log_callback(lambda *_: None)
llama_cpp.llama_log_set(_silence, None)
llama_cpp.llama_backend_init()


def write_f32(model: Any, path: Path) -> None:
    config, file = model.config, gguf.GGUFWriter(path, "llama")
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_block_count(config.num_hidden_layers)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])
    file.add_vocab_size(config.vocab_size)
    file.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        array = parameter.detach().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbours, where transformers rotates the two halves of a head.
            halves = array.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            array = halves.swapaxes(1, 2).reshape(array.shape)
        file.add_tensor(names.get_name(name, [".weight"]), array)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def in_format(f32: Path, weights: str | None) -> Path:
    if weights is None:
        return f32
    settings, path = llama_cpp.llama_model_quantize_default_params(), f32.with_stem(weights)
    settings.ftype = FORMATS[weights]
    if llama_cpp.llama_model_quantize(bytes(f32), bytes(path), ctypes.byref(settings)):
        raise SystemExit(f"llama.cpp cannot quantize to {weights}")
    return path


class Decoder:
    def __init__(self, path: Path, length: int, threads: int, flash: bool) -> None:
        model = llama_cpp.llama_model_load_from_file(
            bytes(path), llama_cpp.llama_model_default_params()
        )
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = settings.n_batch = length
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash)
        self._context = llama_cpp.llama_init_from_model(model, settings)
        self._batch = llama_cpp.llama_batch_init(length, 0, 1)
        self._words = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def __call__(self, tokens: np.ndarray, start: int, count: int) -> np.ndarray:
        batch = self._batch
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self._context), 0, start, -1)
        batch.n_tokens = len(tokens)
        for i, token in enumerate(tokens.tolist()):
            batch.token[i], batch.pos[i], batch.logits[i] = (
                token,
                start + i,
                i >= len(tokens) - count,
            )
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, 0
        if llama_cpp.llama_decode(self._context, batch):
            raise SystemExit("llama.cpp cannot decode")
        return np.ctypeslib.as_array(
            llama_cpp.llama_get_logits(self._context), (count, self._words)
        )
