import copy
import math
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from annotated_transformer import ModelConfig, Transformer, Translator, UserError
from annotated_transformer.analysis.heads import (
    align_tokens_to_words,
    alignment_accuracy,
    bleu_lost,
    compute_translator_bleu,
    depth_trend,
    distance,
    entropy,
    survey,
    switched_off,
    weight_at,
)
from annotated_transformer.data.toy import toy_examples, toy_pairs
from annotated_transformer.inference.translator import AttentionMaps

IDS = torch.tensor([[4, 5, 6, 2]]), torch.tensor([[1, 7, 8]])


def make_maps(*heads):
    """Return one layer of maps that uses `heads` for every kind of attention."""
    weights, tokens = torch.stack(heads)[None], ["▁a"] * len(heads[0])
    return AttentionMaps(tokens, tokens, weights, weights, weights, "")


@pytest.mark.parametrize(
    "measure, expected_scores",
    [
        (distance, [0, 0.75, 1.25]),
        (entropy, [0, 0, 2.0]),
        (partial(weight_at, offset=-1), [0, 1, 0.25]),
        (partial(weight_at, offset=1), [0, 0, 0.25]),
    ],
)
def test_survey_of_identity_previous_token_and_uniform_heads(measure, expected_scores):
    sample = [make_maps(torch.eye(4), torch.eye(4)[[0, 0, 1, 2]], torch.full((4, 4), 0.25))]
    heads, uniform = survey(sample, "encoder", measure)
    assert_close(heads, torch.tensor([expected_scores]))
    assert uniform == pytest.approx(expected_scores[-1])


def test_decoder_baseline_applies_causal_mask():
    assert survey([make_maps(torch.eye(4))], "decoder", entropy).uniform == pytest.approx(math.log2(1 * 2 * 3 * 4) / 4)


def test_survey_weights_queries_equally():
    sample = [make_maps(torch.eye(2).flip(0)), make_maps(torch.eye(6))]
    assert survey(sample, "encoder", distance).heads.item() == pytest.approx(2 / 8)


def test_depth_trend_of_increasing_values():
    correlation, p_value = depth_trend(torch.tensor([[1.0, 2], [3, 4]]))
    assert correlation == pytest.approx(2 / math.sqrt(5))
    assert p_value == pytest.approx(1 / 6, abs=0.02)  # one of the six ways to choose the upper pair


def test_depth_trend_of_decreasing_values():
    assert depth_trend(torch.tensor([[3.0, 4], [1, 2]])) == pytest.approx((-2 / math.sqrt(5), 1))


@pytest.fixture
def character_sample():
    """Character-level maps with one aligned and one misaligned head, and their examples."""
    examples, sample = toy_examples("test")[:20], []
    for example in examples:
        source, target = ([*text.replace(" ", "▁"), "[EOS]"] for text in (example.source, example.target))
        rows, columns = (
            align_tokens_to_words(target, example.target_words),
            align_tokens_to_words(source, example.source_words),
        )
        links = {j: i for i, j in example.alignment}
        aligned = torch.tensor([[float(links.get(j) == i) for i in columns] for j in rows])
        misaligned = torch.tensor([[float(links.get(j) != i) for i in columns] for j in rows])
        cross = torch.stack([aligned, misaligned])[None]
        sample.append(AttentionMaps(source, target, torch.empty(0), torch.empty(0), cross, ""))
    return sample, examples


def test_alignment_accuracy_is_scored_by_word(character_sample):
    assert alignment_accuracy(*character_sample).heads.tolist() == [[1, 0]]


def test_alignment_baseline_is_chance(character_sample):
    assert 0.1 < alignment_accuracy(*character_sample).uniform < 0.2


def test_alignment_accuracy_rejects_mismatched_examples(character_sample):
    sample, examples = character_sample
    with pytest.raises(UserError, match="do not align with words"):
        alignment_accuracy(sample[::-1], examples)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Transformer(ModelConfig(9, 9, d_model=12, d_ff=8, heads=3, encoder_layers=2, decoder_layers=2)).eval()


@pytest.mark.parametrize("head, columns", [(1, slice(4, 8)), (None, slice(None))])
@pytest.mark.parametrize(
    "kind, name",
    [
        ("encoder", "encoder.layers.1.self_attention"),
        ("decoder", "decoder.layers.1.self_attention"),
        ("cross", "decoder.layers.1.cross_attention"),
    ],
)
def test_switched_off_equals_zeroing_w_o_columns(model, kind, name, head, columns):
    intact_output, expected_model = model(*IDS), copy.deepcopy(model)
    expected_model.get_submodule(name).w_o.weight.data[:, columns] = 0
    with switched_off(model, kind, 1, head):
        ablated_output = model(*IDS)
    assert_close(ablated_output, expected_model(*IDS))
    assert not torch.allclose(ablated_output, intact_output)


@pytest.mark.parametrize("kind", ["encoder", "decoder", "cross"])
def test_switched_off_restores_model_after_exception(model, kind):
    expected_output = model(*IDS)
    with pytest.raises(KeyboardInterrupt), switched_off(model, kind, 1):
        raise KeyboardInterrupt
    assert torch.equal(model(*IDS), expected_output)


@pytest.mark.parametrize(
    "selection, expected_message",
    [
        (("cross", 2, 0), r"layer .* \[0, 1\]"),
        (("encoder", 0, 3), r"head .* \[0, 2\]"),
        (("self", 0, 0), "unknown kind"),
    ],
)
def test_invalid_selection_is_rejected(model, selection, expected_message):
    with pytest.raises(UserError, match=expected_message), switched_off(model, *selection):
        pass


@pytest.mark.parametrize("function, arguments", [(survey, ("cross", entropy)), (alignment_accuracy, ([],))])
def test_empty_sample_is_rejected(function, arguments):
    with pytest.raises(UserError, match="^sample"):
        function([], *arguments)


def test_depth_trend_rejects_one_layer():
    with pytest.raises(UserError, match="two layers"):
        depth_trend(torch.tensor([[1.0, 2.0]]))


@pytest.fixture
def translator(toy_run):
    return Translator.load(toy_run, "cpu")


def test_trained_model_aligns_better_than_chance(translator):
    examples = toy_examples("test")[:20]
    sample = [translator.attention(example.source, example.target) for example in examples]
    accuracy, chance_accuracy = alignment_accuracy(sample, examples)
    assert accuracy.max() > 2 * chance_accuracy


def test_bleu_lost_is_zero_for_an_unused_head(translator):
    config = translator.model.config
    translator.model.decoder.layers[0].cross_attention.w_o.weight.data.chunk(config.heads, dim=1)[1].zero_()
    drops = bleu_lost(translator, *zip(*toy_pairs("test")[:20]), "cross")
    assert drops.shape == (config.decoder_layers, config.heads)
    assert drops[0, 1] == 0
    assert drops.max() > 0


def test_bleu_lost_restores_the_model(translator):
    sources, references = zip(*toy_pairs("test")[:5])
    expected_bleu = compute_translator_bleu(translator, sources, references)
    bleu_lost(translator, sources, references, "cross")
    assert compute_translator_bleu(translator, sources, references) == expected_bleu


@pytest.mark.parametrize("sources, references", [([], []), (["I am cold."], [])])
def test_bleu_lost_rejects_empty_or_mismatched_references(translator, sources, references):
    with pytest.raises(UserError):
        bleu_lost(translator, sources, references, "cross")
