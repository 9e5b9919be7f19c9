"""Transformers written in different styles, none with the course's modules. Tests plant bugs by editing this text."""

import math

import torch
from torch import nn
from torch.nn import functional as F


def build_sinusoids(length, width):
    angles = torch.arange(length)[:, None] / 10_000 ** (torch.arange(0, width, 2) / width)
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


class BuiltinTransformer(nn.Module):
    """`nn.Transformer` with PyTorch's default initialization and a frozen table of sinusoids. Returns logits."""

    def __init__(self, config, norm_first=False):
        super().__init__()
        self.source, self.target = (
            nn.Embedding(size, config.d_model, padding_idx=0) for size in (config.src_vocab_size, config.tgt_vocab_size)
        )
        self.positions = nn.Embedding.from_pretrained(build_sinusoids(config.max_positions, config.d_model))
        shape = config.d_model, config.heads, config.encoder_layers, config.decoder_layers, config.d_ff, config.dropout
        self.core = nn.Transformer(*shape, batch_first=True, norm_first=norm_first)
        self.output = nn.Linear(config.d_model, config.tgt_vocab_size)

    def embed(self, table, ids):
        return table(ids) * math.sqrt(table.embedding_dim) + self.positions(torch.arange(ids.size(1)))

    def forward(self, src, tgt):
        future = torch.ones(tgt.size(1), tgt.size(1), dtype=torch.bool).triu(1)
        masks = {"src_key_padding_mask": src == 0, "memory_key_padding_mask": src == 0, "tgt_mask": future}
        return self.output(self.core(self.embed(self.source, src), self.embed(self.target, tgt), **masks))


class EinsumAttention(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.heads = config.heads
        self.query, self.key, self.value, self.output = (nn.Linear(config.d_model, config.d_model) for _ in range(4))

    def forward(self, x, context, mask):
        q = self.query(x).unflatten(-1, (self.heads, -1))
        k, v = (layer(context).unflatten(-1, (self.heads, -1)) for layer in (self.key, self.value))
        scores = torch.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(q.size(-1))
        weights = scores.masked_fill(~mask, -torch.inf).softmax(dim=-1)
        return self.output(torch.einsum("bhqk,bkhd->bqhd", weights, v).flatten(2))


class PostNormBlock(nn.Module):
    def __init__(self, config, attention_count):
        super().__init__()
        self.attentions = nn.ModuleList(EinsumAttention(config) for _ in range(attention_count))
        self.norms = nn.ModuleList(nn.LayerNorm(config.d_model) for _ in range(attention_count + 1))
        self.expand, self.contract = nn.Linear(config.d_model, config.d_ff), nn.Linear(config.d_ff, config.d_model)
        self.dropout = config.dropout

    def add_and_norm(self, index, x, update):
        return self.norms[index](x + F.dropout(update, self.dropout, self.training))

    def forward(self, x, mask, memory=None, memory_mask=None):
        x = self.add_and_norm(0, x, self.attentions[0](x, x, mask))
        if memory is not None:
            x = self.add_and_norm(1, x, self.attentions[1](x, memory, memory_mask))
        return self.add_and_norm(-1, x, self.contract(self.expand(x).relu()))


class EinsumTransformer(nn.Module):
    """Post-norm, with learned positions and functional dropout. Returns log-probabilities."""

    def __init__(self, config):
        super().__init__()
        self.source = nn.Embedding(config.src_vocab_size, config.d_model)
        self.target = nn.Embedding(config.tgt_vocab_size, config.d_model)
        self.positions = nn.Parameter(0.02 * torch.randn(config.max_positions, config.d_model))
        self.encoder = nn.ModuleList([PostNormBlock(config, 1) for _ in range(config.encoder_layers)])
        self.decoder = nn.ModuleList([PostNormBlock(config, 2) for _ in range(config.decoder_layers)])
        self.output = nn.Linear(config.d_model, config.tgt_vocab_size)

    def forward(self, src, tgt):
        source_mask = (src != 0)[:, None, None]
        causal_mask = torch.ones(tgt.size(1), tgt.size(1), dtype=torch.bool).tril()
        memory = self.source(src) + self.positions[: src.size(1)]
        x = self.target(tgt) + self.positions[: tgt.size(1)]
        for block in self.encoder:
            memory = block(memory, source_mask)
        for block in self.decoder:
            x = block(x, causal_mask, memory, source_mask)
        logits = self.output(x)
        return logits.log_softmax(dim=-1)


class RotarySublayer(nn.Module):
    """Pre-norm attention with a fused kernel, and an output projection that starts at zero."""

    def __init__(self, config):
        super().__init__()
        self.heads, self.norm = config.heads, nn.RMSNorm(config.d_model)
        self.query = nn.Linear(config.d_model, config.d_model, bias=False)
        self.key_value = nn.Linear(config.d_model, 2 * config.d_model, bias=False)
        self.output = nn.Linear(config.d_model, config.d_model, bias=False)
        nn.init.zeros_(self.output.weight)

    def rotate(self, x):
        sines, cosines = build_sinusoids(*x.shape[-2:]).chunk(2, dim=-1)
        first, second = x.chunk(2, dim=-1)
        return torch.cat([first * cosines - second * sines, first * sines + second * cosines], dim=-1)

    def forward(self, x, mask=None, memory=None):
        normalized = self.norm(x)
        projections = self.query(normalized), *self.key_value(normalized if memory is None else memory).chunk(2, -1)
        q, k, v = (tensor.unflatten(-1, (self.heads, -1)).transpose(1, 2) for tensor in projections)
        if memory is None:
            q, k = self.rotate(q), self.rotate(k)
        attended = F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None)
        return x + self.output(attended.transpose(1, 2).flatten(2))


class RotaryTransformer(nn.Module):
    """Pre-norm, with rotary positions only, no feed-forward network, and a tied projection."""

    def __init__(self, config):
        super().__init__()
        self.source = nn.Parameter(0.02 * torch.randn(config.src_vocab_size, config.d_model))
        self.target = nn.Parameter(0.02 * torch.randn(config.tgt_vocab_size, config.d_model))
        self.encoder = nn.ModuleList(RotarySublayer(config) for _ in range(config.encoder_layers))
        self.decoder = nn.ModuleList(RotarySublayer(config) for _ in range(2 * config.decoder_layers))

    def forward(self, src, tgt):
        memory, x, source_mask = self.source[src], self.target[tgt], (src != 0)[:, None, None]
        for sublayer in self.encoder:
            memory = sublayer(memory, source_mask)
        memory = F.rms_norm(memory, memory.shape[-1:])
        for self_attention, cross_attention in zip(self.decoder[::2], self.decoder[1::2]):
            x = cross_attention(self_attention(x), source_mask, memory)
        return F.rms_norm(x, x.shape[-1:]) @ self.target.T


class SequenceFirstTransformer(nn.Module):
    """PyTorch's layers in their (length, batch, d_model) layout, with additive masks, GELU and Xavier's values."""

    def __init__(self, config):
        super().__init__()
        self.source = nn.Embedding(config.src_vocab_size, config.d_model)
        self.target = nn.Embedding(config.tgt_vocab_size, config.d_model)
        self.register_buffer("table", build_sinusoids(config.max_positions, config.d_model)[:, None])
        shape = config.d_model, config.heads, config.d_ff, config.dropout, "gelu"
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(*shape), config.encoder_layers)
        self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(*shape), config.decoder_layers)
        self.output = nn.Linear(config.d_model, config.tgt_vocab_size)
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.xavier_uniform_(parameter)

    def forward(self, src, tgt):
        x, y = (8 * table(ids.T) + self.table[: ids.size(1)] for table, ids in [(self.source, src), (self.target, tgt)])
        memory = self.encoder(x, src_key_padding_mask=src == 0)
        mask = nn.Transformer.generate_square_subsequent_mask(len(y))
        return self.output(self.decoder(y, memory, mask, memory_key_padding_mask=src == 0)).transpose(0, 1)
