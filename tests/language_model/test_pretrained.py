"""Checkpoints that Transformers writes compute the same function in our modules, or are refused in one line."""

import fnmatch
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny import edit_json
from tokenizers import ByteLevelBPETokenizer, Tokenizer, processors
from torch.testing import assert_close

from annotated_transformer.analysis.heads import switched_off
from annotated_transformer.errors import UserError
from annotated_transformer.language_model.interface import LanguageModel

hub = pytest.importorskip("huggingface_hub")
transformers = pytest.importorskip("transformers")

PROMPT, VOCAB_SIZE = "the cat sat on the mat", 270
IDS = torch.tensor([[0, 5, 0, 17, 269, 3, 0, 44, 9], [7, 7, 0, 0, 1, 2, 100, 8, 0]])
SHAPES = {
    "gpt2": {"n_embd": 16, "n_head": 4, "n_layer": 2, "n_positions": 40},
    "llama": {"hidden_size": 16, "num_attention_heads": 4, "num_hidden_layers": 2, "intermediate_size": 24},
}


def write_checkpoint(directory, model_type, dtype=torch.float32, max_shard_size="1GB", **options):
    """Save a model in which every parameter, norms and biases included, is random."""
    torch.manual_seed(0)
    options = SHAPES[model_type] | {"vocab_size": VOCAB_SIZE, "bos_token_id": 0, "eos_token_id": 0} | options
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(model_type, **options))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    model.to(dtype).save_pretrained(directory, max_shard_size=max_shard_size)
    trainer = ByteLevelBPETokenizer()
    trainer.train_from_iterator([PROMPT], VOCAB_SIZE, 1, show_progress=False, special_tokens=["<|endoftext|>"])
    trainer.save(str(directory / "tokenizer.json"))
    return directory


def load_reference(source):
    return transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).eval()


@torch.no_grad()
def assert_same_log_probs(source, reference=None, ids=IDS):
    expected = (reference or load_reference(source))(ids).logits.log_softmax(dim=-1)
    assert_close(LanguageModel.load(source, "cpu").model(ids), expected, atol=1e-3, rtol=0)


def assert_same_greedy_text(source):
    language_model = LanguageModel.load(source, "cpu")
    ids = torch.tensor([language_model.encode(PROMPT)])
    options = {"attention_mask": torch.ones_like(ids), "max_new_tokens": 12, "do_sample": False}
    expected_ids = load_reference(source).generate(ids, **options)[0, ids.size(1) :].tolist()
    assert language_model.generate(PROMPT, 12, temperature=0) == language_model.tokenizer.decode(expected_ids)


def assert_rejected(source, expected_message):
    with pytest.raises(UserError, match=expected_message) as error:
        LanguageModel.load(source)
    assert "\n" not in str(error.value)


def edit_weights(directory, transform):
    path = directory / "model.safetensors"
    save_file(transform({name: tensor.clone() for name, tensor in load_file(path).items()}), path, {"format": "pt"})


@pytest.fixture
def gpt2_directory(tmp_path):
    return write_checkpoint(tmp_path / "gpt2", "gpt2")


@pytest.fixture
def llama_directory(tmp_path):
    return write_checkpoint(tmp_path / "llama", "llama", num_key_value_heads=2)


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("gpt2", {}),
        ("gpt2", {"tie_word_embeddings": False, "n_inner": 20, "layer_norm_epsilon": 0.1}),
        ("gpt2", {"activation_function": "gelu", "dtype": torch.float16}),
        ("gpt2", {"activation_function": "relu", "reorder_and_upcast_attn": True, "max_shard_size": "10KB"}),
        ("gpt2", {"activation_function": "gelu_fast"}),
        ("llama", {}),
        ("llama", {"num_key_value_heads": 2, "tie_word_embeddings": True, "dtype": torch.bfloat16}),
        ("llama", {"num_key_value_heads": 1, "head_dim": 6, "max_shard_size": "10KB", "pad_token_id": 0}),
        ("llama", {"head_dim": 8, "rms_norm_eps": 0.1, "attention_bias": True}),
        ("llama", {"mlp_bias": True, "rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}),
    ],
)
def test_checkpoint_matches_transformers(tmp_path, model_type, options):
    assert_same_log_probs(write_checkpoint(tmp_path, model_type, **options))
    assert_same_greedy_text(tmp_path)


def test_rope_theta_of_transformers_4_is_read(llama_directory):
    config = json.loads((path := llama_directory / "config.json").read_text())
    del config["rope_parameters"], config["head_dim"]
    path.write_text(json.dumps(config | {"rope_theta": 50, "rope_scaling": None, "torch_dtype": "float32"}))
    assert_same_log_probs(llama_directory)


def test_unprefixed_names_and_stored_masks_are_read(gpt2_directory):
    reference = load_reference(shutil.copytree(gpt2_directory, gpt2_directory.with_name("original")))
    mask = {"h.0.attn.bias": torch.ones(1, 1, 40, 40, dtype=torch.bool)}
    edit_weights(gpt2_directory, lambda weights: {k.removeprefix("transformer."): v for k, v in weights.items()} | mask)
    assert_same_log_probs(gpt2_directory, reference)


def test_stored_projection_overrides_weight_tying(llama_directory):
    edit_json(llama_directory / "config.json", tie_word_embeddings=True)
    assert_same_log_probs(llama_directory)


@pytest.mark.parametrize("model_type", SHAPES)
def test_saved_copy_computes_the_same(tmp_path, model_type):
    LanguageModel.load(write_checkpoint(tmp_path / "original", model_type), "cpu").save(tmp_path / "copy")
    assert_same_log_probs(tmp_path / "copy", load_reference(tmp_path / "original"))


def test_loading_leaves_the_generator_unchanged(gpt2_directory):
    expected_state = torch.get_rng_state()
    LanguageModel.load(gpt2_directory, "cpu")
    assert torch.equal(torch.get_rng_state(), expected_state)


def test_prompt_gets_bos_and_no_truncation_or_padding(llama_directory):
    tokenizer = Tokenizer.from_file(path := str(llama_directory / "tokenizer.json"))
    expected_ids = [0, *tokenizer.encode(PROMPT).ids]
    tokenizer.post_processor = processors.TemplateProcessing("<|endoftext|> $A", None, [("<|endoftext|>", 0)])
    tokenizer.enable_truncation(3)
    tokenizer.enable_padding(length=30)
    tokenizer.save(path)
    assert LanguageModel.load(llama_directory).encode(PROMPT) == expected_ids


def test_vocabulary_and_merges_replace_tokenizer_json(gpt2_directory):
    tokenizer = Tokenizer.from_file(str(gpt2_directory / "tokenizer.json"))
    tokenizer.model.save(str(gpt2_directory))
    (gpt2_directory / "tokenizer.json").unlink()
    text = PROMPT + "<|endoftext|> é"
    assert LanguageModel.load(gpt2_directory).encode(text) == tokenizer.encode(text).ids


def test_generation_stops_at_any_eos_id(llama_directory):
    language_model = LanguageModel.load(llama_directory, "cpu")
    first_id = int(language_model.model(torch.tensor([language_model.encode(PROMPT)]))[0, -1].argmax())
    assert language_model.generate(PROMPT, 5, temperature=0) != ""
    edit_json(llama_directory / "generation_config.json", eos_token_id=[0, first_id])
    assert LanguageModel.load(llama_directory, "cpu").generate(PROMPT, 5, temperature=0) == ""


@torch.no_grad()
def test_ablating_a_grouped_head_equals_zeroing_its_output_columns(llama_directory):
    model = LanguageModel.load(llama_directory, "cpu").model
    with switched_off(model, "decoder", 1, 3):
        actual = model(IDS)
    model.layers[1].self_attention.w_o.weight[:, 12:] = 0
    assert_close(actual, model(IDS))


@pytest.mark.parametrize(
    ("model_type", "overrides", "expected_message"),
    [
        ("llama", {"model_type": "mistral"}, "model_type='mistral' is not supported, only 'gpt2' or 'llama'"),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2.0}}, r"rope_scaling \('linear'\)"),
        ("llama", {"rope_parameters": {"rope_type": "llama3", "factor": 8.0}}, r"rope_scaling \('llama3'\)"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ("llama", {"rope_interleaved": True}, "rope_interleaved"),
        ("llama", {"sliding_window": 4}, "sliding_window"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act='gelu'"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"auto_map": {"AutoModelForCausalLM": "custom.Model"}}, "auto_map"),
        ("llama", {"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ("llama", {"num_key_value_heads": 3}, "kv_heads=3"),
        ("llama", {"attention_bias": True}, "incomplete"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", {"activation_function": "tanh"}, "activation_function"),
        ("gpt2", {"tie_word_embeddings": False}, "no tensor for projection.weight"),
        ("gpt2", {"n_layer": 1}, "h.1.* does not fit"),
        ("gpt2", {"n_layer": 10**9}, "1000000000 layers"),
        ("gpt2", {"n_inner": 7}, "does not fit"),
        ("gpt2", {"n_head": "4"}, "n_head must be a positive int"),
    ],
)
def test_unsupported_config_is_rejected(tmp_path, model_type, overrides, expected_message):
    edit_json(write_checkpoint(tmp_path, model_type) / "config.json", **overrides)
    assert_rejected(tmp_path, expected_message)


@pytest.mark.parametrize(
    ("filename", "expected_message"),
    [("model.safetensors", "only safetensors"), ("tokenizer.json", "no tokenizer.json")],
)
def test_missing_file_is_rejected(llama_directory, filename, expected_message):
    (llama_directory / filename).unlink()
    assert_rejected(llama_directory, expected_message)


@pytest.mark.parametrize("filename", ["model.safetensors", "tokenizer.json", "generation_config.json"])
def test_truncated_file_is_rejected(llama_directory, filename):
    (llama_directory / filename).write_bytes((llama_directory / filename).read_bytes()[:-20])
    assert_rejected(llama_directory, "cannot be read|is damaged")


def test_integer_weights_are_rejected(gpt2_directory):
    edit_weights(gpt2_directory, lambda weights: {name: tensor.to(torch.int8) for name, tensor in weights.items()})
    assert_rejected(gpt2_directory, "quantized")


@pytest.fixture
def downloaded_directory(tmp_path, monkeypatch):
    """The directory into which a stub of the hub copies the requested files of `tmp_path / "repository"`."""
    (snapshot := tmp_path / "snapshot").mkdir()

    def copy_files(hub_id, allow_patterns, **options):
        for path in (tmp_path / "repository").iterdir():
            if any(fnmatch.fnmatch(path.name, pattern) for pattern in allow_patterns):
                shutil.copy(path, snapshot)
        return str(snapshot)

    monkeypatch.setattr(hub, "snapshot_download", copy_files)
    monkeypatch.setattr(hub, "hf_hub_download", lambda hub_id, filename, revision: copy_files(hub_id, [filename]))
    return snapshot


def test_hub_download_includes_shards_and_no_code(tmp_path, downloaded_directory):
    repository = write_checkpoint(tmp_path / "repository", "llama", max_shard_size="10KB")
    expected_names = sorted(path.name for path in repository.iterdir())
    for filename in ("pytorch_model.bin", "modeling.py"):
        (repository / filename).touch()
    assert_same_log_probs("someone/tiny", load_reference(repository))
    assert sorted(path.name for path in downloaded_directory.iterdir()) == expected_names


def test_unsupported_model_is_rejected_before_its_weights_download(tmp_path, downloaded_directory):
    edit_json(write_checkpoint(tmp_path / "repository", "llama") / "config.json", sliding_window=4)
    assert_rejected("someone/tiny", "sliding_window")
    assert not (downloaded_directory / "model.safetensors").exists()


def test_offline_hub_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    assert_rejected("someone/tiny", "someone/tiny: no such directory, and the hub cannot be reached")


def test_missing_subdirectory_is_not_a_hub_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    assert_rejected("runs/typo", "holds no model: there is no such directory")


def test_real_gpt2_matches_transformers():
    try:
        hub.hf_hub_download("openai-community/gpt2", "model.safetensors")  # 548 MB, once
    except OSError as error:
        pytest.skip(f"openai-community/gpt2 cannot be downloaded: {type(error).__name__}")
    ids = torch.tensor([[0, *range(1000, 1016)] * 4])
    assert_same_log_probs("openai-community/gpt2", ids=ids)
    assert_same_greedy_text("openai-community/gpt2")
