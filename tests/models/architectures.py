"""Architectures from transformers, shrunk to a few narrow layers with random weights."""

import torch
import transformers

SMALL = {
    "hidden_size": 32,
    "d_model": 32,
    "n_embd": 32,
    "dim": 32,
    "embedding_size": 32,
    "intermediate_size": 48,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 16,
    "ffn_dim": 48,
    "d_ff": 48,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
    "num_hidden_layers": 2,
    "num_layers": 2,
    "n_layer": 2,
    "n_layers": 2,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "num_attention_heads": 2,
    "n_head": 2,
    "n_heads": 2,
    "num_heads": 2,
    "num_key_value_heads": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "head_dim": 16,
    "d_kv": 16,
    "vocab_size": 128,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
    "num_experts": 4,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "attention_window": 8,
    "rotary_dim": 8,
    "word_embed_proj_dim": 32,
}


def build(kind, **sizes):
    defaults = transformers.AutoConfig.for_model(kind).to_dict()
    config = transformers.AutoConfig.for_model(
        kind, **{key: value for key, value in (SMALL | sizes).items() if key in defaults}
    )
    torch.manual_seed(0)
    return transformers.AutoModel.from_config(config).eval()


def batch(model, rows, length):
    ids = torch.randint(3, 128, (rows, length))
    mask = torch.ones_like(ids)
    mask[0, -2:] = 0
    extra = {"decoder_input_ids": torch.randint(3, 128, (rows, 5))} if model.config.is_encoder_decoder else {}
    return {"input_ids": ids, "attention_mask": mask, **extra}
