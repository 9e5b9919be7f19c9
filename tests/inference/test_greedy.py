"""The KV cache, the length limits and greedy search."""

import pytest
import torch
from search_helpers import SOURCES, SRC, build_model, search_without_cache, set_eos_logit

from annotated_transformer.data.tokenizer import EOS, SOS
from annotated_transformer.inference.greedy import DecoderState, greedy_search, length_limits
from annotated_transformer.model.masks import PAD


@pytest.mark.parametrize("pre_norm", [False, True])
def test_cached_steps_match_teacher_forcing(pre_norm):
    model, tgt = build_model(pre_norm=pre_norm), torch.randint(3, 7, (5, 10))
    state = DecoderState(model, SRC, 10)
    log_probs = torch.cat([state.decode_step(tokens) for tokens in tgt.split(1, dim=1)], dim=1)
    torch.testing.assert_close(log_probs[..., EOS:], model(SRC, tgt)[..., EOS:], atol=1e-4, rtol=0)


def test_decode_step_blocks_pad_and_sos():
    state = DecoderState(build_model(), SRC, 3)
    for token in (SOS, 4, 5):
        assert state.decode_step(torch.full((5, 1), token))[..., [PAD, SOS]].isneginf().all()


@pytest.mark.parametrize("seed", range(3))
def test_greedy_search_matches_uncached_search(seed):
    model = build_model(seed)
    expected_ids = [search_without_cache(model, source, 1, 0, 2 * len(source) + 10) for source in SOURCES]
    assert greedy_search(model, SRC) == expected_ids


def test_length_limits_follow_source_length_up_to_max_positions():
    assert length_limits(build_model(max_positions=17), SRC).tolist() == [17, 14, 17, 16, 17]


def test_greedy_search_stops_at_length_limits():
    model = build_model(max_positions=17)
    set_eos_logit(model, -1e4)
    assert [len(ids) for ids in greedy_search(model, SRC)] == [17, 14, 17, 16, 17]
