import pytest
import torch
from torch import nn
from torch.testing import assert_close

from annotated_transformer import ModelConfig, Transformer, Translator, UserError
from annotated_transformer.analysis.residual_stream import (
    compute_logit_lens,
    find_nearest_tokens,
    measure_residual_growth,
    plot_logit_lens,
)
from annotated_transformer.data.batches import shift_right
from annotated_transformer.data.language_pair import LanguagePair
from annotated_transformer.data.tokenizer import encode_texts, train_word_tokenizer

TOKENIZER = train_word_tokenizer(["a b c d"])  # ids 4 to 7


@pytest.mark.parametrize("pre_norm", [False, True])
def test_last_layer_of_lens_equals_model_output(pre_norm):
    model = Transformer(ModelConfig(8, 8, 12, 24, 3, encoder_layers=1, decoder_layers=2, pre_norm=pre_norm)).eval()
    trace = Translator(model, LanguagePair(TOKENIZER, TOKENIZER)).trace("a b", "c d a")
    src, labels = (torch.tensor(encode_texts(TOKENIZER, [text])) for text in ("a b", "c d a"))
    lens = compute_logit_lens(trace.decoder_states, model.decoder.norm, model.projection)
    assert lens.shape == (3, 4, 8)
    assert_close(lens[-1], model(src, shift_right(labels))[0])


def test_lens_accepts_any_norm_and_projection_dtype():
    states, norm, projection = torch.randn(3, 5, 4), nn.RMSNorm(4).double(), nn.Linear(4, 7).double()
    expected_log_probs = projection(norm(states.double())).log_softmax(dim=-1).float()
    assert_close(compute_logit_lens(states, norm, projection), expected_log_probs)


def test_lens_plot_has_a_row_per_token_and_a_column_per_state():
    log_probs = torch.eye(8)[torch.tensor([[4, 5], [6, 7], [7, 4]])].log()
    (ax,) = plot_logit_lens(log_probs, ["x", "y"], TOKENIZER).axes
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x", "y"]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["embedding", "layer 0", "layer 1"]
    assert [text.get_text() for text in ax.texts if text.get_position()[1] == 0] == ["▁a", "▁c", "▁d"]


def test_lens_plot_rejects_wrong_token_count():
    with pytest.raises(UserError, match=r"log_probs must be .* got \(3, 2, 8\)"):
        plot_logit_lens(torch.zeros(3, 2, 8), ["x"], TOKENIZER)


def test_growth_of_known_states():
    growth = measure_residual_growth(torch.tensor([[[1.0, 1.0]], [[3.0, 3.0]], [[3.0, -3.0]]]))
    assert_close(growth.state_rms, torch.tensor([[1.0], [3.0], [3.0]]))
    assert_close(growth.update_rms, torch.tensor([[2.0], [18**0.5]]))
    assert_close(growth.similarity, torch.tensor([[1.0], [0.0]]))


@pytest.mark.parametrize("shared_offset", [0, 100])
def test_nearest_tokens_are_ranked_by_centered_cosine(shared_offset):
    words = torch.tensor([[1.0, 0.0], [0.0, 1.0], [3.0, 4.0], [5.0, 0.0]])
    embeddings = torch.cat([-words, words]) + shared_offset
    assert find_nearest_tokens(embeddings, TOKENIZER, "▁a", 2) == pytest.approx({"▁d": 1.0, "▁c": 0.6})


@pytest.mark.parametrize(("token", "count", "expected_message"), [("a", 2, "'a'.*▁a"), ("▁a", 8, r"count .* got 8")])
def test_nearest_tokens_rejects_invalid_argument(token, count, expected_message):
    with pytest.raises(UserError, match=expected_message):
        find_nearest_tokens(torch.eye(8), TOKENIZER, token, count)
