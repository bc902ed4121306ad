"""Writes all-MiniLM-L6-v2 as a GGUF file. The command's converter does not cover BERT."""

import json
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file


def fetch(name: str) -> Path:
    return Path(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", name))


def write(path: Path) -> None:
    config, file = json.loads(fetch("config.json").read_text()), gguf.GGUFWriter(path, "bert")
    file.add_block_count(config["num_hidden_layers"])
    file.add_context_length(config["max_position_embeddings"])
    file.add_embedding_length(config["hidden_size"])
    file.add_feed_forward_length(config["intermediate_size"])
    file.add_head_count(config["num_attention_heads"])
    file.add_layer_norm_eps(config["layer_norm_eps"])
    file.add_causal_attention(False)
    file.add_pooling_type(gguf.PoolingType.MEAN)

    words = fetch("vocab.txt").read_text(encoding="utf-8").split("\n")[: config["vocab_size"]]
    is_control = [word.startswith("[") and word.endswith("]") for word in words]
    # llama.cpp marks the starts of words, where BERT marks their other pieces.
    pieces = [
        word if control else word[2:] if word.startswith("##") else "▁" + word
        for word, control in zip(words, is_control, strict=True)
    ]
    file.add_tokenizer_model("bert")
    file.add_token_list(pieces)
    kinds = (gguf.TokenType.NORMAL, gguf.TokenType.CONTROL)
    file.add_token_types([kinds[control] for control in is_control])
    file.add_token_type_count(config["type_vocab_size"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, tensor in load_file(fetch("model.safetensors")).items():
        if not name.startswith(("pooler.", "embeddings.position_ids")):
            file.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), tensor)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
