import json

import pytest
import torch
from torch.testing import assert_close

from annotated_transformer import LanguageModel, Translator, UserError, plot_attention, view_attention
from annotated_transformer.analysis.residual_stream import compute_logit_lens
from annotated_transformer.language_model.decoder import DecoderConfig, DecoderOnlyTransformer
from annotated_transformer.language_model.interface import decode_stream
from annotated_transformer.language_model.text_data import train_byte_tokenizer
from annotated_transformer.model.layers import FeedForward
from annotated_transformer.support.model_folder import BUNDLED_MODEL_DIRECTORY

TOKENIZER = train_byte_tokenizer("the cat sees the mice. " * 9, 300)


@pytest.fixture
def lm():
    torch.manual_seed(0)
    config = DecoderConfig(TOKENIZER.get_vocab_size(), 16, 32, heads=2, layers=3, max_positions=12)
    return LanguageModel(DecoderOnlyTransformer(config), TOKENIZER)


@pytest.fixture
def directory(lm, tmp_path):
    lm.save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("text", ["  a\t\r\n\n", "e\u0301 é 猫 👩‍👩‍👧", "[EOS] <|endoftext|>\0", "\ufffd a \ufffd"])
def test_stream_round_trips_any_text(text):
    prompt_ids = TOKENIZER.encode("猫猫猫").ids
    assert "".join(decode_stream(TOKENIZER, prompt_ids, iter(TOKENIZER.encode(text).ids))) == text


def test_stream_yields_complete_characters():
    assert list(decode_stream(TOKENIZER, [0], iter(TOKENIZER.encode("猫🙂").ids))) == ["猫", "🙂"]


def test_seed_determines_the_text(lm):
    texts = [lm.generate("the", 20, seed=seed) for seed in (0, 0, 1)]
    assert texts[0] == texts[1] != texts[2]


def test_generation_stops_at_eos(lm):
    lm.eos_ids = [int(lm.model(torch.tensor([lm.encode("the")]))[0, -1].argmax())]
    assert lm.generate("the", temperature=0) == ""


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([""], "non-empty string"),
        ([["the"]], "non-empty string"),
        (["a\udcff"], "not valid UTF-8"),
        (["猫" * 5], "15 tokens, and the context length is 12"),
        (["the", -1], "max_new_tokens"),
    ],
)
def test_invalid_argument_is_rejected_before_iteration(lm, arguments, expected_message):
    with pytest.raises(UserError, match=expected_message):
        lm.stream(*arguments)


def test_logit_lens_of_last_layer_matches_the_model(lm):
    lens = compute_logit_lens(lm.attention("the cat sees").decoder_states, lm.model.norm, lm.model.projection)
    assert_close(lens[-1], lm.model(torch.tensor([lm.encode("the cat sees")]))[0])


def test_plot_is_labeled_with_the_tokens(lm):
    figure = plot_attention(lm.attention("the cat\n"), layer=2, head=1)
    assert [label.get_text().lstrip("▁") for label in figure.axes[0].get_yticklabels()] == ["the", "cat", "\\n"]


def test_view_has_only_decoder_attention(lm):
    page = view_attention(lm.attention("the cat")).page
    assert [kind for kind in ("encoder", "decoder", "cross") if f'"{kind}":{{' in page] == ["decoder"]


def test_reloaded_model_generates_the_same_text(lm, directory):
    assert LanguageModel.load(directory, "cpu").generate("the", 20, seed=0) == lm.generate("the", 20, seed=0)


def test_save_does_not_overwrite_a_model(lm, directory):
    with pytest.raises(UserError, match="already holds a model"):
        lm.save(directory)


def test_corrupt_weights_are_rejected(directory):
    path = directory / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(UserError, match="checksum"):
        LanguageModel.load(directory)


def test_edited_shape_is_rejected(directory):
    config = json.loads((directory / "config.json").read_text())
    config["model"]["heads"] = 4
    (directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="belongs to another model"):
        LanguageModel.load(directory)


def test_edited_model_code_is_rejected(directory, monkeypatch):
    monkeypatch.setattr(FeedForward, "forward", lambda self, x: self.w_2(self.w_1(x).tanh()))
    with pytest.raises(UserError, match="different model code"):
        LanguageModel.load(directory)


def test_translator_directory_is_rejected():
    with pytest.raises(UserError, match="holds a translator, not a language model"):
        LanguageModel.load(BUNDLED_MODEL_DIRECTORY)


def test_translator_rejects_language_model_directory(directory):
    with pytest.raises(UserError, match="holds a language model, not a translator"):
        Translator.load(directory)


def test_generate_command_prints_the_continuation(lm, directory, run_cli):
    options = "--max-new-tokens", 9, "--temperature", 0.7, "--top-k", 50, "--top-p", 0.9, "--seed", 3, "--device", "cpu"
    expected_text = lm.generate("the", 9, 0.7, 50, 0.9, 3)
    assert run_cli("generate", "the", "--model", directory, *options) == (0, expected_text + "\n", "")
