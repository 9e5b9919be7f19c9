"""`python worst_batch.py N` takes one step of `books` on N pairs of length `max_tokens`."""

import sys

import torch

from annotated_transformer.data.batches import Corpus
from annotated_transformer.data.token_sequences import TokenSequences
from annotated_transformer.model.transformer import Transformer
from annotated_transformer.training.executor import open_executor
from annotated_transformer.training.presets import BOOKS
from annotated_transformer.training.run import build_optimizers

VOCAB_SIZE = 30_000

if __name__ == "__main__":
    torch.manual_seed(0)
    sentences = TokenSequences.from_lists(
        torch.randint(4, VOCAB_SIZE, (int(sys.argv[1]), BOOKS.max_tokens + 1)).tolist()
    )
    model = Transformer(BOOKS.to_model_config(VOCAB_SIZE, VOCAB_SIZE))
    with open_executor(model, BOOKS) as executor:
        (optimizer,) = build_optimizers(model, BOOKS, executor)
        for parameter in model.parameters():  # a zero-gradient step allocates Adam's moment estimates
            parameter.grad = torch.zeros_like(parameter)
        optimizer.step()
        optimizer.zero_grad()
        executor.step(Corpus(sentences, sentences), [optimizer])
