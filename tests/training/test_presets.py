"""The presets' settings."""

import pytest
from tiny import (
    PAIRS,
    skip_learning_curves,  # noqa: F401
)

from annotated_transformer import UserError, train
from annotated_transformer.training.presets import CORPORA, PRESETS


def test_books_has_the_documented_settings():
    expected = {"src": "en", "tgt": "fr", "tokenizer": "word", "joint_vocabulary": False, "vocab_size": None}
    expected |= {"min_frequency": 2, "max_tokens": 350, "batch_sentences": 64, "batch_tokens": None, "epochs": 20}
    expected |= {"d_model": 512, "d_ff": 2048, "heads": 8, "encoder_layers": 6, "decoder_layers": 6, "average": 1}
    expected |= {"dropout": 0.1, "label_smoothing": 0.1, "pre_norm": False, "tie_weights": False}
    expected |= {"optimiser": "adam", "schedule": "paper", "warmup_steps": 4000, "learning_rate": 1}
    assert {name: getattr(PRESETS["books"], name) for name in expected} == expected


def test_books_defaults_to_opus_books():
    assert CORPORA["books"] == "opus_books"


def test_unknown_keyword_is_rejected(tmp_path):
    with pytest.raises(UserError, match="did you mean 'minutes'"):
        train(PAIRS, tmp_path / "run", minuets=1)
