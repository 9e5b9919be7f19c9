"""Saving a model directory, loading it, and refusing one that is damaged or was saved by other code."""

import json
import shutil
from dataclasses import dataclass

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from annotated_transformer import ModelConfig, Transformer, Translator, UserError
from annotated_transformer.data.language_pair import LanguagePair
from annotated_transformer.data.tokenizer import train_word_tokenizer
from annotated_transformer.model.layers import FeedForward
from annotated_transformer.support import model_folder
from annotated_transformer.support.model_folder import load_model, save_model

SOURCES, TARGETS = ["one two three.", "four five."], ["eins zwei drei.", "vier."]
ORIGINAL_INIT = FeedForward.__init__


def build_translator(is_joint=False, config_class=ModelConfig, **overrides):
    source = train_word_tokenizer(SOURCES + TARGETS if is_joint else SOURCES)
    target = source if is_joint else train_word_tokenizer(TARGETS)
    vocab_sizes = source.get_vocab_size(), target.get_vocab_size()
    torch.manual_seed(0)
    model = Transformer(config_class(*vocab_sizes, 16, 32, 2, 2, 1, tie_weights=is_joint, **overrides))
    return Translator(model.eval(), LanguagePair(source, target, "en", "de", 20))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def read_config(directory):
    return json.loads((directory / "config.json").read_bytes())


def update_config(directory, **overrides):
    (directory / "config.json").write_text(json.dumps(read_config(directory) | overrides))


def remove_header(directory):
    path = directory / "model.safetensors"
    save_file({name: tensor.clone() for name, tensor in load_file(path).items()}, path)


def init_with_gate(self, d_model, d_ff):
    ORIGINAL_INIT(self, d_model, d_ff)
    self.gate = nn.Linear(d_model, d_ff)


def init_without_bias(self, d_model, d_ff):
    ORIGINAL_INIT(self, d_model, d_ff)
    self.w_2.bias = None


def init_with_random_buffer(self, d_model, d_ff):
    ORIGINAL_INIT(self, d_model, d_ff)
    self.register_buffer("permutation", torch.randperm(d_model))


CODE_EDITS = {
    "activation": {"forward": lambda self, x: self.w_2(self.w_1(x).tanh())},
    "added parameter": {"__init__": init_with_gate},
    "removed parameter": {"__init__": init_without_bias},
    "added buffer": {"__init__": init_with_random_buffer, "forward": lambda self, x: x[..., self.permutation]},
}


@pytest.fixture(params=CODE_EDITS)
def edited_code(request, monkeypatch):
    for name, method in CODE_EDITS[request.param].items():
        monkeypatch.setattr(FeedForward, name, method)


@pytest.fixture
def directory(tmp_path):
    build_translator().save(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture(params=[False, True], ids=["separate", "joint"])
def is_joint(request):
    return request.param


@pytest.fixture
def moved_directory(tmp_path, is_joint):
    build_translator(is_joint).save(tmp_path / "original")
    return (tmp_path / "original").rename(tmp_path / "dossier déplacé")


def test_round_trip_preserves_weights(moved_directory, is_joint):
    expected_weights = build_translator(is_joint).model.state_dict()
    torch.testing.assert_close(load_model(moved_directory)[0].state_dict(), expected_weights, rtol=0, atol=0)


def test_round_trip_preserves_translations(moved_directory, is_joint):
    expected_translation = build_translator(is_joint).translate("one [EOS] two.")
    assert Translator.load(moved_directory, "cpu").translate("one [EOS] two.") == expected_translation


def test_round_trip_preserves_weight_tying(moved_directory, is_joint):
    model = Translator.load(moved_directory, "cpu").model
    modules = (model.projection, model.src_embedding.tokens, model.tgt_embedding.tokens)
    assert len({module.weight.data_ptr() for module in modules}) == (1 if is_joint else 3)


def test_round_trip_preserves_language_settings(directory):
    _, languages = load_model(directory)
    assert (languages.src, languages.tgt, languages.max_tokens) == ("en", "de", 20)


def test_target_tokenizer_is_stored_only_if_separate(moved_directory, is_joint):
    expected_names = {"config.json", "model.safetensors", "tokenizer.json"}
    assert read_files(moved_directory).keys() == expected_names | (set() if is_joint else {"target_tokenizer.json"})


def test_config_has_format_1_keys(directory):
    expected_shape = {"src_vocab_size": 10, "tgt_vocab_size": 9, "d_model": 16, "d_ff": 32, "heads": 2}
    expected_shape |= {"encoder_layers": 2, "decoder_layers": 1, "dropout": 0.1, "pre_norm": False}
    expected_shape |= {"tie_weights": False, "max_positions": 1024}
    expected_config = {"format": 1, "src": "en", "tgt": "de", "max_tokens": 20, "joint_vocabulary": False}
    assert read_config(directory) == expected_config | {"integrity": True, "model": expected_shape}


def test_load_preserves_random_state(directory):
    expected_state = torch.get_rng_state()
    Translator.load(directory, "cpu")
    assert torch.equal(torch.get_rng_state(), expected_state)


def test_loaded_translator_is_in_eval_mode(directory):
    assert not any(module.training for module in Translator.load(directory, "cpu").model.modules())


def test_saving_twice_writes_identical_bytes(tmp_path, directory):
    build_translator().save(tmp_path / "second")
    assert read_files(tmp_path / "second") == read_files(directory)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_stored_as_requested_and_loaded_as_float32(tmp_path, dtype):
    translator = build_translator(is_joint=True)
    save_model(tmp_path, translator.model, translator.languages, dtype)
    assert {weight.dtype for weight in load_file(tmp_path / "model.safetensors").values()} == {dtype}
    expected_weights = {name: weight.to(dtype).float() for name, weight in translator.model.state_dict().items()}
    torch.testing.assert_close(load_model(tmp_path)[0].state_dict(), expected_weights, rtol=0, atol=0)


def test_model_cast_to_bfloat16_can_be_saved_and_loaded(tmp_path):
    translator = build_translator()
    translator.model.bfloat16()
    translator.save(tmp_path)
    assert torch.equal(load_model(tmp_path)[0].projection.weight, translator.model.projection.weight.float())


def test_save_does_not_overwrite_model(directory):
    expected_files = read_files(directory)
    with pytest.raises(UserError, match="already holds a model"):
        build_translator(is_joint=True).save(directory)
    assert read_files(directory) == expected_files


def test_newer_format_is_rejected(directory):
    update_config(directory, format=99)
    with pytest.raises(UserError, match="config.json is in format 99, from a newer release"):
        load_model(directory)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json", "target_tokenizer.json"])
class TestUnreadableFile:
    def test_truncated_file_is_named(self, directory, name):
        (directory / name).write_bytes((directory / name).read_bytes()[:-20])
        with pytest.raises(UserError, match=f"{name} is .*damaged"):
            load_model(directory)

    def test_missing_file_is_named(self, directory, name):
        (directory / name).unlink()
        with pytest.raises(UserError, match=name):
            load_model(directory)


@pytest.mark.parametrize("has_record", [False, True])
@pytest.mark.parametrize("overrides", [{"encoder_layers": 1}, {"encoder_layers": 3}, {"d_model": 32, "d_ff": 16}])
def test_config_of_another_shape_is_rejected(directory, overrides, has_record):
    update_config(directory, model=read_config(directory)["model"] | overrides, integrity=has_record)
    if not has_record:
        remove_header(directory)
    with pytest.raises(UserError, match="belongs to another model"):
        load_model(directory)


def test_tokenizer_of_another_model_is_rejected(tmp_path, directory):
    build_translator(is_joint=True).save(tmp_path / "other")
    shutil.copy(tmp_path / "other/tokenizer.json", directory)
    with pytest.raises(UserError, match="belongs to another model"):
        load_model(directory)


def test_flipped_bit_is_reported_as_damage(directory):
    content = bytearray((directory / "model.safetensors").read_bytes())
    content[-400] ^= 1
    (directory / "model.safetensors").write_bytes(content)
    with pytest.raises(UserError, match="model.safetensors is .*damaged.*do not match their checksum"):
        load_model(directory)


def test_weights_that_lost_their_header_are_rejected(directory):
    remove_header(directory)
    with pytest.raises(UserError, match="model.safetensors is .*damaged.*no checksum"):
        load_model(directory)


def test_weights_replaced_before_config_still_load(tmp_path, directory):
    translator = build_translator()
    translator.model.projection.weight.data.mul_(2)
    translator.save(tmp_path / "later")
    shutil.copy(tmp_path / "later/model.safetensors", directory)
    assert torch.equal(load_model(directory)[0].projection.weight, translator.model.projection.weight)


def test_model_saved_before_code_edit_is_rejected(directory, edited_code):
    with pytest.raises(UserError, match=r"\A.*model was saved with different model code: .*\Z"):
        load_model(directory)


def test_model_saved_after_code_edit_loads(tmp_path, edited_code):
    translator = build_translator()
    translator.save(tmp_path)
    torch.testing.assert_close(load_model(tmp_path)[0].state_dict(), translator.model.state_dict(), rtol=0, atol=0)


def test_added_config_field_survives_round_trip(tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class EditedConfig(ModelConfig):
        rotary_base: int = 10_000

    monkeypatch.setattr(model_folder, "ModelConfig", EditedConfig)
    build_translator(config_class=EditedConfig, rotary_base=500).save(tmp_path)
    assert load_model(tmp_path)[0].config.rotary_base == 500


def test_bundled_model_error_explains_recovery(edited_code, run_cli):
    status, _, stderr = run_cli("translate", "I am cold.")
    assert (status, stderr.count("\n")) == (2, 1)
    for expected_text in ["the bundled model was saved with different model code", "git stash", "--model"]:
        assert expected_text in stderr


@pytest.mark.parametrize(
    "name", ["tokenizer.json", "target_tokenizer.json", "model.safetensors", "run.json", "metrics.jsonl"]
)
def test_save_leaves_foreign_files_untouched(tmp_path, name):
    (tmp_path / name).write_bytes(b"other content")
    with pytest.raises(UserError, match=f"already has a {name}"):
        build_translator().save(tmp_path)
    assert read_files(tmp_path) == {name: b"other content"}


@pytest.fixture
def assert_translate_rejected(directory, run_cli):
    def assert_rejected():
        status, stdout, stderr = run_cli("translate", "--model", directory, "one two.")
        assert (status, stdout, stderr.count("\n")) == (2, "", 1)
        assert "config.json" in stderr

    return assert_rejected


def test_deeply_nested_config_is_rejected(directory, assert_translate_rejected):
    (directory / "config.json").write_text('{"format": 1, "model": ' + "[" * 200_000 + "]" * 200_000 + "}")
    assert_translate_rejected()


@pytest.mark.parametrize(
    "overrides", [{"max_tokens": None}, {"max_tokens": 0}, {"max_tokens": 10**15}, {"src": 1}, {"model": None}], ids=str
)
def test_invalid_config_value_is_rejected(directory, assert_translate_rejected, overrides):
    update_config(directory, **overrides)
    assert_translate_rejected()


@pytest.mark.parametrize("has_record", [False, True])
@pytest.mark.parametrize("overrides", [{"encoder_layers": 40_000}, {"d_ff": 10**8}, {"max_positions": 10**9}], ids=str)
def test_absurd_shape_is_rejected_without_building_the_model(
    directory, assert_translate_rejected, monkeypatch, overrides, has_record
):
    update_config(directory, model=read_config(directory)["model"] | overrides, integrity=has_record)
    if not has_record:
        remove_header(directory)
    monkeypatch.setattr(model_folder, "build_model", lambda *arguments: pytest.fail("the model was built"))
    assert_translate_rejected()
