"""A seven-token model, and a search with no cache and no early stopping to compare ours with."""

import torch

from annotated_transformer import ModelConfig, Transformer
from annotated_transformer.data.token_sequences import TokenSequences
from annotated_transformer.data.tokenizer import EOS, SOS

VOCAB_SIZE = 7
SOURCES = [[3, 4, 5, 6, 3, EOS], [5, EOS], [6, 6, 4, EOS], [4, 3, EOS], [3, 5, 5, 4, EOS]]


def pad_sequences(sequences):
    return TokenSequences.from_lists(sequences).to_padded_tensor()


SRC = pad_sequences(SOURCES)


def build_model(seed=0, **overrides):
    """An untrained model whose projection is scaled up to make ties unlikely."""
    torch.manual_seed(seed)
    config = ModelConfig(VOCAB_SIZE, VOCAB_SIZE, 12, 20, 3, 1, 2, tie_weights=False, **overrides)
    model = Transformer(config).eval().requires_grad_(False)
    model.projection.weight.mul_(2)
    return model


def set_eos_logit(model, value):
    model.projection.register_forward_hook(lambda module, args, logits: logits.index_fill(-1, torch.tensor(EOS), value))


def search_without_cache(model, source, beam_size, alpha, limit):
    beams, finished = [(0.0, [])], []
    while beams:
        log_probs = model(torch.tensor([source] * len(beams)), torch.tensor([[SOS, *ids] for _, ids in beams]))[:, -1]
        candidates = [
            (score + row[token], [*ids, token])
            for (score, ids), row in zip(beams, log_probs.tolist())
            for token in range(EOS, VOCAB_SIZE)
        ]
        beams = []
        for score, ids in sorted(candidates, reverse=True)[:beam_size]:
            (finished if ids[-1] == EOS or len(ids) == limit else beams).append((score, ids))
    return max((score / ((5 + len(ids)) / 6) ** alpha, ids) for score, ids in finished)[1]
