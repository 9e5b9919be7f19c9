"""The Transformer of "Attention Is All You Need", in one file that needs only PyTorch.

Run it to train a tiny model. `make standalone` generates it from the chapters' cells, so edit those, or a copy.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

UserError = ValueError


# From 01_attention.ipynb
def scaled_dot_product_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Equation 1: return the output and the attention weights. `mask` is boolean, and True means "may attend"."""
    scores = (q / math.sqrt(q.size(-1))) @ k.transpose(-2, -1)  # (..., query, key)
    if mask is not None:
        scores = torch.where(mask, scores, torch.finfo(scores.dtype).min)
    weights = scores.softmax(dim=-1)
    if mask is not None:
        weights = weights * mask  # a fully masked row gets zeros, not a uniform distribution
    return weights @ v, weights  # (..., query, d_v), (..., query, key)


# From 02_multi_head.ipynb
def split_heads(x: Tensor, heads: int) -> Tensor:
    """Reshape (batch, length, d_model) to (batch, head, length, d_k)."""
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    """Reshape (batch, head, length, d_k) to (batch, length, d_model)."""
    return x.transpose(1, 2).flatten(2)


class KVCache(Protocol):
    """Stores one attention module's keys and values between decoding steps."""

    def update(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Store the new `k` and `v`, and return all keys and values so far, each (batch, head, key, d_k)."""


class MultiHeadAttention(nn.Module):
    """Section 3.2.2: each position of `x` attends to the positions of `context`, once for each head."""

    def __init__(self, d_model: int, heads: int) -> None:
        super().__init__()
        if heads < 1 or d_model % heads:
            raise UserError(f"d_model must be divisible by heads, got d_model={d_model} and heads={heads}")
        self.heads = heads
        self.w_q = nn.Linear(d_model, d_model)
        self.w_k = nn.Linear(d_model, d_model)
        self.w_v = nn.Linear(d_model, d_model)
        self.w_o = nn.Linear(d_model, d_model)

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, query_positions: Tensor, key_positions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each head's output and weights. Override it for variants that use the positions."""
        return scaled_dot_product_attention(q, k, v, mask)

    def forward(
        self,
        x: Tensor,  # (batch, query, d_model)
        context: Tensor,  # (batch, key, d_model); with a cache, only the tokens that it does not hold yet
        mask: Tensor | None = None,  # broadcasts to (batch, head, query, key)
        cache: KVCache | None = None,
        query_positions: Tensor | None = None,  # (query,); 0, 1, 2, ... by default
        key_positions: Tensor | None = None,  # (key,), cached keys included; 0, 1, 2, ... by default
    ) -> tuple[Tensor, Tensor]:
        q = split_heads(self.w_q(x), self.heads)
        k = split_heads(self.w_k(context), self.heads)
        v = split_heads(self.w_v(context), self.heads)
        if cache is not None:
            k, v = cache.update(k, v)
        query_positions = torch.arange(q.size(-2), device=q.device) if query_positions is None else query_positions
        key_positions = torch.arange(k.size(-2), device=k.device) if key_positions is None else key_positions
        output, weights = self.attend(q, k, v, mask, query_positions, key_positions)
        return self.w_o(merge_heads(output)), weights


# From 03_embeddings.ipynb
def sinusoidal_encoding(length: int, d_model: int) -> Tensor:
    """Section 3.5: return a (length, d_model) table with sines in the even columns and cosines in the odd ones."""
    position = torch.arange(length, dtype=torch.float32)[:, None]
    two_i = torch.arange(0, d_model, 2, dtype=torch.float32)
    angle = position * torch.exp(-math.log(10_000) * two_i / d_model)  # (length, ceil(d_model / 2))
    return torch.stack([angle.sin(), angle.cos()], dim=-1).flatten(1)[:, :d_model]


class PositionalEncoding(nn.Module):
    """Adds the table's row for each of `positions` to `x`. The positions are 0, 1, 2, ... by default."""

    table: Tensor

    def __init__(self, d_model: int, max_positions: int) -> None:
        super().__init__()
        self.register_buffer("table", sinusoidal_encoding(max_positions, d_model), persistent=False)

    def forward(self, x: Tensor, positions: Tensor | None = None) -> Tensor:  # (..., length, d_model), (length,)
        if x.size(-2) > len(self.table):
            raise UserError(f"sequence length {x.size(-2)} exceeds max_positions={len(self.table)}")
        return x + (self.table[: x.size(-2)] if positions is None else self.table[positions])


class Embedding(nn.Module):
    """Sections 3.4 and 3.5: scaled token embeddings plus the positional encoding, followed by dropout."""

    def __init__(self, vocab_size: int, d_model: int, dropout: float, max_positions: int) -> None:
        super().__init__()
        self.scale = math.sqrt(d_model)
        self.tokens = nn.Embedding(vocab_size, d_model)
        self.positions = PositionalEncoding(d_model, max_positions)
        self.dropout = nn.Dropout(dropout)

    def forward(self, ids: Tensor, positions: Tensor | None = None) -> Tensor:  # -> (batch, length, d_model)
        return self.dropout(self.positions(self.tokens(ids) * self.scale, positions))


# From 04_masks.ipynb
PAD = 0  # the id of the padding token


def padding_mask(ids: Tensor) -> Tensor:
    """Return a (batch, 1, 1, key) mask that is True where `ids`, (batch, key), is not `PAD`."""
    return (ids != PAD)[:, None, None, :]


def causal_mask(length: int, device: torch.device | None = None) -> Tensor:
    """Return a (query, key) mask that is True where the key's position is at most the query's."""
    return torch.ones(length, length, dtype=torch.bool, device=device).tril()


# From 05_layers.ipynb
class FeedForward(nn.Module):
    """Equation 2: a two-layer network applied to each position independently."""

    def __init__(self, d_model: int, d_ff: int) -> None:
        super().__init__()
        self.w_1 = nn.Linear(d_model, d_ff)
        self.w_2 = nn.Linear(d_ff, d_model)

    def forward(self, x: Tensor) -> Tensor:
        return self.w_2(self.w_1(x).relu())


class Residual(nn.Module):
    """The paper's "Add & Norm": combines the residual stream `x` with a sub-layer's output, `update`."""

    def __init__(self, d_model: int, dropout: float, pre_norm: bool) -> None:
        super().__init__()
        self.pre_norm = pre_norm
        self.norm = nn.LayerNorm(d_model)
        self.dropout = nn.Dropout(dropout)

    def prepare_input(self, x: Tensor) -> Tensor:
        return self.norm(x) if self.pre_norm else x

    def add(self, x: Tensor, update: Tensor) -> Tensor:
        x = x + self.dropout(update)
        return x if self.pre_norm else self.norm(x)

    def forward(self, x: Tensor, update: Tensor) -> Tensor:
        return self.add(x, update)


class EncoderLayer(nn.Module):
    """Self-attention, then feed-forward. Returns the new states and the attention weights."""

    def __init__(self, d_model: int, heads: int, d_ff: int, dropout: float = 0.1, pre_norm: bool = False) -> None:
        super().__init__()
        self.self_attention = MultiHeadAttention(d_model, heads)
        self.feed_forward = FeedForward(d_model, d_ff)
        self.self_residual = Residual(d_model, dropout, pre_norm)
        self.feed_residual = Residual(d_model, dropout, pre_norm)

    def forward(self, x: Tensor, src_mask: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.self_residual.prepare_input(x)  # (batch, source, d_model)
        update, weights = self.self_attention(hidden, hidden, src_mask)
        x = self.self_residual(x, update)

        hidden = self.feed_residual.prepare_input(x)
        return self.feed_residual(x, self.feed_forward(hidden)), weights


class DecoderLayer(nn.Module):
    """Masked self-attention, cross attention to the encoder's `memory`, then feed-forward."""

    def __init__(self, d_model: int, heads: int, d_ff: int, dropout: float = 0.1, pre_norm: bool = False) -> None:
        super().__init__()
        self.self_attention = MultiHeadAttention(d_model, heads)
        self.cross_attention = MultiHeadAttention(d_model, heads)
        self.feed_forward = FeedForward(d_model, d_ff)
        self.self_residual = Residual(d_model, dropout, pre_norm)
        self.cross_residual = Residual(d_model, dropout, pre_norm)
        self.feed_residual = Residual(d_model, dropout, pre_norm)

    def forward(
        self,
        x: Tensor,  # (batch, target, d_model)
        memory: Tensor,  # (batch, source, d_model)
        tgt_mask: Tensor | None,
        src_mask: Tensor,
        self_cache: KVCache | None = None,
        cross_cache: KVCache | None = None,
        positions: Tensor | None = None,  # (key,): of the cached tokens, then of those in `x`
    ) -> tuple[Tensor, Tensor, Tensor]:
        query_positions = None if positions is None else positions[-x.size(1) :]
        hidden = self.self_residual.prepare_input(x)
        update, self_weights = self.self_attention(hidden, hidden, tgt_mask, self_cache, query_positions, positions)
        x = self.self_residual(x, update)

        hidden = self.cross_residual.prepare_input(x)
        update, cross_weights = self.cross_attention(hidden, memory, src_mask, cross_cache, query_positions)
        x = self.cross_residual(x, update)

        hidden = self.feed_residual.prepare_input(x)
        return self.feed_residual(x, self.feed_forward(hidden)), self_weights, cross_weights


# From 06_transformer.ipynb
@dataclass(frozen=True)
class ModelConfig:
    """The hyperparameters of a Transformer. The defaults are the base model of the paper's table 3."""

    src_vocab_size: int
    tgt_vocab_size: int
    d_model: int = 512
    d_ff: int = 2048
    heads: int = 8
    encoder_layers: int = 6
    decoder_layers: int = 6
    dropout: float = 0.1
    pre_norm: bool = False
    tie_weights: bool = True  # one matrix for the projection and each embedding that has its size
    max_positions: int = 1024

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name not in ("dropout", "pre_norm", "tie_weights") and value < 1:
                raise UserError(f"{name} must be at least 1, got {value}")


class Encoder(nn.Module):
    """A stack of encoder layers. Returns the memory and each layer's attention weights."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        layer_args = config.d_model, config.heads, config.d_ff, config.dropout, config.pre_norm
        self.layers = nn.ModuleList(EncoderLayer(*layer_args) for _ in range(config.encoder_layers))
        self.norm = nn.LayerNorm(config.d_model) if config.pre_norm else nn.Identity()

    def forward(self, x: Tensor, src_mask: Tensor) -> tuple[Tensor, list[Tensor]]:
        all_weights = []
        for layer in self.layers:
            x, weights = layer(x, src_mask)
            all_weights.append(weights)
        return self.norm(x), all_weights


class Decoder(nn.Module):
    """A stack of decoder layers. Returns the states and each layer's self and cross attention weights."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        layer_args = config.d_model, config.heads, config.d_ff, config.dropout, config.pre_norm
        self.layers = nn.ModuleList(DecoderLayer(*layer_args) for _ in range(config.decoder_layers))
        self.norm = nn.LayerNorm(config.d_model) if config.pre_norm else nn.Identity()

    def forward(
        self,
        x: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None,
        src_mask: Tensor,
        caches: Sequence[tuple[KVCache, KVCache]] | None = None,  # (self, cross) for each layer
        positions: Tensor | None = None,
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        all_self_weights, all_cross_weights = [], []
        for layer, (self_cache, cross_cache) in zip(self.layers, caches or repeat((None, None))):
            x, self_weights, cross_weights = layer(x, memory, tgt_mask, src_mask, self_cache, cross_cache, positions)
            all_self_weights.append(self_weights)
            all_cross_weights.append(cross_weights)
        return self.norm(x), all_self_weights, all_cross_weights


def init_weights(model: nn.Module) -> None:
    """Initialize every matrix of `model` with Xavier-uniform values and every bias with zeros."""
    for name, parameter in model.named_parameters():
        if parameter.dim() == 2:
            nn.init.xavier_uniform_(parameter)
        elif name.endswith("bias"):
            nn.init.zeros_(parameter)


class Transformer(nn.Module):
    """Figure 1: maps source and target ids to the log-probabilities of each next target token."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.src_embedding = Embedding(config.src_vocab_size, config.d_model, config.dropout, config.max_positions)
        self.tgt_embedding = Embedding(config.tgt_vocab_size, config.d_model, config.dropout, config.max_positions)
        self.encoder = Encoder(config)
        self.decoder = Decoder(config)
        self.projection = nn.Linear(config.d_model, config.tgt_vocab_size, bias=False)
        if config.tie_weights:
            self.projection.weight = self.tgt_embedding.tokens.weight
            if config.src_vocab_size == config.tgt_vocab_size:
                self.src_embedding.tokens.weight = self.tgt_embedding.tokens.weight
        init_weights(self)

    def encode(self, src: Tensor) -> Tensor:  # (batch, source) -> (batch, source, d_model)
        return self.encoder(self.src_embedding(src), padding_mask(src))[0]

    def decode(
        self,
        tgt: Tensor,  # (batch, target)
        memory: Tensor,
        src_mask: Tensor,
        tgt_mask: Tensor | None = None,  # the last three are for decoding with a KV cache
        caches: Sequence[tuple[KVCache, KVCache]] | None = None,
        positions: Tensor | None = None,
    ) -> Tensor:  # (batch, target, d_model)
        x = self.tgt_embedding(tgt, None if positions is None else positions[-tgt.size(1) :])
        tgt_mask = causal_mask(tgt.size(1), tgt.device) if tgt_mask is None else tgt_mask
        return self.decoder(x, memory, tgt_mask, src_mask, caches, positions)[0]

    def project(self, states: Tensor) -> Tensor:  # (..., d_model) -> (..., vocab)
        return self.projection(states).log_softmax(dim=-1, dtype=torch.promote_types(states.dtype, torch.float32))

    def forward(self, src: Tensor, tgt: Tensor) -> Tensor:  # -> (batch, target, vocab)
        return self.project(self.decode(tgt, self.encode(src), padding_mask(src)))


# From 08_tokenizers.ipynb
SOS, EOS, UNK = 1, 2, 3  # [PAD] is 0, as the masks expect


# From 09_batches.ipynb
def shift_right(labels: Tensor) -> Tensor:
    """Return the decoder input for (batch, target) `labels`: [SOS], then the labels shifted right by one."""
    tgt = torch.cat([torch.full_like(labels[:, :1], SOS), labels[:, :-1]], dim=1)
    return tgt.masked_fill(labels == PAD, PAD)


class Batch(NamedTuple):
    src: Tensor  # (batch, source): a b [EOS]
    tgt: Tensor  # (batch, target): [SOS] x y, which the decoder reads
    labels: Tensor  # (batch, target): x y [EOS], which it should predict
    token_count: int  # the number of labels that are not [PAD]

    def to(self, device: torch.device) -> "Batch":
        src, tgt, labels = (ids.to(device, non_blocking=device.type == "cuda") for ids in self[:3])
        return Batch(src, tgt, labels, self.token_count)


# From 10_label_smoothing.ipynb
def smoothed_loss(log_probs: Tensor, labels: Tensor, smoothing: float = 0.1) -> Tensor:
    """Section 5.4: cross-entropy against smoothed `labels`, summed over the positions whose label is not `PAD`."""
    log_prob_sums = log_probs.sum(dim=-1, dtype=torch.promote_types(log_probs.dtype, torch.float32))  # at least 32 bits
    label_log_probs = log_probs.gather(-1, labels[..., None]).squeeze(-1)  # (batch, target)
    losses = -(1 - smoothing) * label_log_probs - smoothing / log_probs.size(-1) * log_prob_sums
    return losses.masked_fill(labels == PAD, 0).sum()


# From 11_adam.ipynb
def adam(parameters: Iterable[Tensor], learning_rate: float = 1.0) -> Adam:
    """Adam with the constants of section 5.3. `fused` updates every parameter in one pass."""
    return Adam(parameters, lr=learning_rate, betas=(0.9, 0.98), eps=1e-9, fused=True)


def paper_schedule(step: int, d_model: int, warmup_steps: int = 4000) -> float:
    """Equation 3: the learning rate at `step`, which counts from 1."""
    return d_model**-0.5 * min(step**-0.5, step * warmup_steps**-1.5)


def set_learning_rate(optimizer: Optimizer, factor: float) -> None:
    """Set each parameter group's learning rate to `factor` times its initial learning rate."""
    for group in optimizer.param_groups:
        group["lr"] = factor * group.setdefault("initial_lr", group["lr"])


# From 12_training_step.ipynb
def run_training_loop(
    model: nn.Module, batches: Iterable[Batch], optimizer: Optimizer, schedule: Callable[[int], float]
) -> list[float]:
    """Take one step on each of `batches`, and return each step's loss per token."""
    losses = []
    for step, batch in enumerate(batches, start=1):
        set_learning_rate(optimizer, schedule(step))
        log_probs = model(batch.src, batch.tgt)  # forward
        loss = smoothed_loss(log_probs, batch.labels) / batch.token_count  # loss
        loss.backward()  # backward
        optimizer.step()  # update
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


# From 13_greedy.ipynb
def naive_greedy_search(model: nn.Module, src: Tensor, limit: int = 40) -> list[int]:
    """Translate one sentence, `src` of shape (1, source), by running the whole model for each token."""
    output_ids = [SOS]
    while output_ids[-1] != EOS and len(output_ids) <= limit:
        log_probs = model(src, torch.tensor([output_ids]))[0, -1]  # (vocab,)
        log_probs[[PAD, SOS]] = -torch.inf  # neither belongs in a translation
        output_ids.append(int(log_probs.argmax()))
    return output_ids[1:]


def sample_batch(row_count: int) -> Batch:
    """An example task: reverse six tokens. Ids 0 to 3 are [PAD], [SOS], [EOS] and [UNK]."""
    tokens, end = torch.randint(4, 20, (row_count, 6)), torch.full((row_count, 1), EOS)
    labels = torch.cat([tokens.flip(1), end], dim=1)
    return Batch(torch.cat([tokens, end], dim=1), shift_right(labels), labels, labels.numel())


if __name__ == "__main__":
    torch.manual_seed(0)
    model = Transformer(ModelConfig(20, 20, d_model=64, d_ff=128, heads=4, encoder_layers=1, decoder_layers=1))
    batches, optimizer = (sample_batch(32) for _ in range(400)), adam(model.parameters(), learning_rate=0.5)
    losses = run_training_loop(model, batches, optimizer, lambda step: paper_schedule(step, 64, 100))
    print(f"loss {losses[0]:.2f} -> {losses[-1]:.2f}")
    for src in sample_batch(5).src:
        print(src.tolist(), "->", naive_greedy_search(model.eval(), src[None]))
