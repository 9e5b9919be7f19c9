"""Transformers' Marian and PyTorch's nn.Transformer built from a `ModelConfig`, a training step, and generation."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoModelForSeq2SeqLM

from annotated_transformer.data.batches import Batch, group_by_length
from annotated_transformer.data.token_sequences import TokenSequences
from annotated_transformer.data.tokenizer import encode_texts
from annotated_transformer.model.embeddings import Embedding
from annotated_transformer.model.masks import PAD
from annotated_transformer.model.transformer import ModelConfig, init_weights
from annotated_transformer.runtime.threads import open_worker_pool
from annotated_transformer.support.export_transformers import build_transformers_config

ATTENTION_KERNELS = ["eager", "sdpa"]


class Marian(nn.Module):
    """`MarianMTModel`, or its pre-norm equivalent, Pegasus, if `config.pre_norm` is set. Returns logits."""

    def __init__(self, config: ModelConfig, init_std: float = 0.02) -> None:
        super().__init__()
        peer_config = build_transformers_config(config)
        peer_config.init_std = init_std
        if not config.pre_norm:
            peer_config.vocab_size, peer_config.decoder_vocab_size = config.src_vocab_size, config.tgt_vocab_size
        self.model = AutoModelForSeq2SeqLM.from_config(peer_config)

    def set_attention_kernel(self, kernel: str) -> None:
        self.model.set_attn_implementation(kernel)

    def forward(self, src: Tensor, tgt: Tensor) -> Tensor:
        return self.model(input_ids=src, attention_mask=src != PAD, decoder_input_ids=tgt, use_cache=False).logits


class TorchTransformer(nn.Module):
    """`nn.Transformer` between embeddings and a projection, with only the paper's dropouts enabled. Returns logits."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.src_embedding = Embedding(config.src_vocab_size, config.d_model, config.dropout, config.max_positions)
        self.tgt_embedding = Embedding(config.tgt_vocab_size, config.d_model, config.dropout, config.max_positions)
        shape = config.d_model, config.heads, config.encoder_layers, config.decoder_layers, config.d_ff, config.dropout
        self.model = nn.Transformer(*shape, batch_first=True, norm_first=config.pre_norm)
        self.projection = nn.Linear(config.d_model, config.tgt_vocab_size, bias=False)
        if config.tie_weights:
            self.src_embedding.tokens.weight = self.projection.weight = self.tgt_embedding.tokens.weight
        init_weights(self)
        self.need_weights = False
        for module in list(self.model.modules()):
            if isinstance(module, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer):
                module.dropout.p = 0.0
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = 0.0
                module.register_forward_pre_hook(self.inject_need_weights, with_kwargs=True)

    def inject_need_weights(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """A pre-hook for `nn.MultiheadAttention`, which uses the fused kernel only if `need_weights` is False."""
        return args, kwargs | {"need_weights": self.need_weights, "average_attn_weights": False}

    def set_attention_kernel(self, kernel: str) -> None:
        self.need_weights = kernel == "eager"

    def forward(self, src: Tensor, tgt: Tensor) -> Tensor:
        tgt_mask = nn.Transformer.generate_square_subsequent_mask(tgt.size(1), tgt.device)
        masks = {"tgt_mask": tgt_mask, "src_key_padding_mask": src == PAD, "memory_key_padding_mask": src == PAD}
        states = self.model(self.src_embedding(src), self.tgt_embedding(tgt), tgt_is_causal=True, **masks)
        return self.projection(states)


def train_peer_step(model: nn.Module, optimizer: torch.optim.Optimizer, batch: Batch, precision: torch.dtype) -> None:
    """Update `model` once on `batch`, with label-smoothed cross-entropy under autocast to `precision`."""
    device = next(model.parameters()).device
    batch = batch.to(device)
    with torch.autocast(device.type, precision, enabled=precision != torch.float32):
        logits = model(batch.src, batch.tgt)
        loss = F.cross_entropy(logits.flatten(0, 1), batch.labels.flatten(), ignore_index=PAD, label_smoothing=0.1)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def generate(
    model: Any,
    src_tokenizer: Tokenizer,
    tgt_tokenizer: Tokenizer,
    texts: list[str],
    beam_size: int,
    batch_size: int = 128,
    worker_count: int = 1,
) -> list[str]:
    """Translate `texts` with `model.generate` and our length limit, `worker_count` length-sorted batches at a time."""
    sequences = TokenSequences.from_lists(encode_texts(src_tokenizer, texts))
    options = {"num_beams": beam_size, "early_stopping": True} if beam_size > 1 else {}

    @torch.inference_mode()
    def translate_batch(indices: np.ndarray) -> list[tuple[int, str]]:
        src = sequences.select(indices).to_padded_tensor().to(model.device)
        ids = model.generate(src, attention_mask=src != PAD, max_length=2 * src.size(1) + 11, **options)
        return list(zip(indices.tolist(), tgt_tokenizer.decode_batch(ids.tolist())))

    index_batches = group_by_length(sequences.lengths, None, batch_size)
    with open_worker_pool(worker_count) if worker_count > 1 else nullcontext() as pool:
        batch_results = list((pool.map if pool else map)(translate_batch, index_batches))
    return [text for _, text in sorted(result for results in batch_results for result in results)]
