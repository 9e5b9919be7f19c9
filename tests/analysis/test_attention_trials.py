import pytest
import torch
from torch.testing import assert_close

from annotated_transformer.analysis import attention_trials
from annotated_transformer.data.tokenizer import EOS, SOS
from annotated_transformer.inference.batched_search import search_in_batches
from annotated_transformer.model.transformer import compute_attention_weights

SRC = torch.tensor([[5, 6, 7]])


@pytest.fixture
def batch(tokenized_splits):
    return tokenized_splits.test.corpus.to_batch()


def test_remove_positions_makes_encoder_permutation_equivariant(build_arm_model):
    model = build_arm_model(swap=attention_trials.remove_positions)
    assert_close(model.encode(SRC).flip(1), model.encode(SRC.flip(1)))


def test_learnable_positions_receive_gradients(build_arm_model, batch):
    model = build_arm_model(swap=attention_trials.make_positions_learnable)
    model(batch.src, batch.tgt).sum().backward()
    tables = [parameter for name, parameter in model.named_parameters() if name.endswith("table")]
    assert [bool(table.grad.any()) for table in tables] == [True, True]


def test_remove_scaling_multiplies_logits_by_sqrt_d_k(build_arm_model):
    models = build_arm_model(), build_arm_model(swap=attention_trials.remove_scaling)
    scaled, unscaled = (compute_attention_weights(model, SRC, SRC)[0][:, 0] for model in models)
    assert_close(unscaled, (4 * scaled.log()).softmax(dim=-1))


@pytest.mark.parametrize(("label", "expected_causal"), [("masked", True), ("no mask", False)])
def test_future_tokens_leak_only_without_causal_mask(build_arm_model, label, expected_causal):
    model = build_arm_model(attention_trials.MASK.arms[label])
    first, second = (model(SRC, torch.tensor([[SOS, 8, last_id]]))[0, 0] for last_id in (9, 10))
    assert torch.allclose(first, second) == expected_causal


def test_remove_causal_mask_keeps_beams_separate(build_arm_model):
    masked, unmasked = (build_arm_model(arm) for arm in attention_trials.MASK.arms.values())
    expected_ids = search_in_batches(masked, SRC.tolist(), beam_size=3, alpha=0.6)
    assert search_in_batches(unmasked, SRC.tolist(), beam_size=3, alpha=0.6) == expected_ids


@pytest.fixture(params=["GRU", "GRU with attention"])
def gru_model(request, build_arm_model):
    return build_arm_model(attention_trials.RECURRENCE.arms[request.param])


def test_gru_matches_transformer_parameter_count(gru_model, build_arm_model):
    count, expected_count = (sum(map(torch.numel, model.parameters())) for model in (gru_model, build_arm_model()))
    assert count == pytest.approx(expected_count, rel=0.025)


def test_gru_padded_cached_search_matches_teacher_forcing(gru_model, batch):
    sources = [[token_id for token_id in row if token_id] for row in batch.src.tolist()]
    assert len(set(map(len, sources))) > 1
    for source, output_ids in zip(sources, search_in_batches(gru_model, sources, beam_size=1, alpha=0.6)):
        log_probs = gru_model(torch.tensor([source]), torch.tensor([[SOS, *output_ids[:-1]]]))[0]
        assert_close(log_probs[range(len(output_ids)), output_ids], log_probs[:, EOS:].amax(dim=-1), atol=1e-4, rtol=0)


def test_gru_rejects_beam_search(gru_model):
    with pytest.raises(NotImplementedError, match="beam_size=1"):
        search_in_batches(gru_model, SRC.tolist(), beam_size=2, alpha=0.6)
