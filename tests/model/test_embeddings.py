"""The sinusoidal table against the paper's formula, and the embedding layer's positions, scale and dropout."""

import math

import pytest
import torch
from torch.testing import assert_close

from annotated_transformer.errors import UserError
from annotated_transformer.model.embeddings import Embedding, PositionalEncoding, sinusoidal_encoding


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def compute_reference_table(length, d_model):
    """Evaluate the formula of section 3.5 entry by entry in float64."""

    def compute_entry(position, column):
        i, is_odd = divmod(column, 2)
        return (math.cos if is_odd else math.sin)(position / 10_000 ** (2 * i / d_model))

    rows = [[compute_entry(position, column) for column in range(d_model)] for position in range(length)]
    return torch.tensor(rows, dtype=torch.float64)


def test_sine_and_cosine_columns_share_a_frequency():
    assert_close(sinusoidal_encoding(2, 4)[1], torch.tensor([0.8415, 0.5403, 0.0100, 1.0000]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("d_model", [1, 2, 9, 512])
def test_table_matches_formula(d_model):
    assert_close(sinusoidal_encoding(350, d_model).double(), compute_reference_table(350, d_model), atol=3e-5, rtol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_table_is_computed_in_float32_and_cast(dtype):
    with torch.autocast("cpu", dtype=dtype):
        encoding = PositionalEncoding(512, 350).to(dtype)
    assert_close(encoding.table.double(), compute_reference_table(350, 512), atol=0.003, rtol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_encoding_preserves_input_dtype(dtype):
    assert PositionalEncoding(4, 5).to(dtype)(torch.zeros(3, 4, dtype=dtype)).dtype == dtype


def test_table_is_not_a_parameter():
    assert list(dict(Embedding(7, 4, 0.1, 5).named_parameters())) == ["tokens.weight"]


def test_table_is_not_in_state_dict():
    assert list(Embedding(7, 4, 0.1, 5).state_dict()) == ["tokens.weight"]


@pytest.mark.parametrize("positions", [None, [2, 3, 4], [4, 4, 4]], ids=str)
def test_output_is_scaled_embedding_plus_encoding_of_positions(positions):
    embedding, ids = Embedding(7, 9, 0.1, 5).eval(), torch.randint(7, (2, 3))
    expected_output = 3 * embedding.tokens.weight[ids] + compute_reference_table(5, 9)[positions or [0, 1, 2]].float()
    assert_close(embedding(ids, None if positions is None else torch.tensor(positions)), expected_output)


def test_overlong_sequence_error_names_length_and_max_positions():
    with pytest.raises(UserError, match="length 6 .* max_positions=5"):
        PositionalEncoding(4, 5)(torch.zeros(2, 6, 4))


@pytest.mark.parametrize("positions", [[5], [4, 5]], ids=str)
def test_explicit_position_beyond_table_is_rejected(positions):
    with pytest.raises(IndexError):
        PositionalEncoding(4, 5)(torch.zeros(2, len(positions), 4), torch.tensor(positions))


@pytest.mark.parametrize(
    ("dropout", "training", "expected_equal"), [(0.0, True, True), (0.5, False, True), (0.5, True, False)]
)
def test_repeated_passes_differ_only_with_active_dropout(dropout, training, expected_equal):
    embedding, ids = Embedding(7, 16, dropout, 5).train(training), torch.randint(7, (2, 3))
    assert torch.equal(embedding(ids), embedding(ids)) == expected_equal
