"""Models that the package did not define, through training, search, saving and resuming."""

import pytest
import torch
import torch.nn.functional as F
from tiny import (  # noqa: F401
    MUON,
    PAIRS,
    assert_same_run,
    interrupt_at_step,
    read_files,
    read_weights,
    skip_learning_curves,
    train_tiny,
)
from torch import nn

from annotated_transformer import ModelConfig, Transformer, Translator
from annotated_transformer.cli import main
from annotated_transformer.data.batches import Batch, shift_right
from annotated_transformer.errors import UserError
from annotated_transformer.inference.beam import beam_search
from annotated_transformer.inference.greedy import greedy_search
from annotated_transformer.learning.step import Objective
from annotated_transformer.model.custom import find_hidden_matrices, instantiate_model
from annotated_transformer.support.export import export

CONFIG = ModelConfig(11, 13, 16, 32, 2, 1, 1, dropout=0.0, max_positions=40)
SRC = torch.tensor([[5, 6, 7, 8, 2], [9, 2, 0, 0, 0], [4, 10, 6, 2, 0]])
SOURCES = [source for source, _ in PAIRS[:6]]


class TorchModel(nn.Module):
    """Returns logits, and has no attribute in common with `Transformer`."""

    def __init__(self, config):
        super().__init__()
        self.source_table = nn.Embedding(config.src_vocab_size, config.d_model)
        self.target_table = nn.Embedding(config.tgt_vocab_size, config.d_model)
        self.position_table = nn.Parameter(torch.randn(config.max_positions, config.d_model))
        self.body = nn.Transformer(config.d_model, config.heads, 1, 1, config.d_ff, config.dropout, batch_first=True)
        self.head = nn.Linear(config.d_model, config.tgt_vocab_size)

    def forward(self, source, target):
        x = self.source_table(source) + self.position_table[: source.size(1)]
        y = self.target_table(target) + self.position_table[: target.size(1)]
        masks = {"src_key_padding_mask": source == 0, "memory_key_padding_mask": source == 0}
        future = torch.ones(target.size(1), target.size(1), dtype=torch.bool).triu(1)
        return self.head(self.body(x, y, tgt_mask=future, **masks))


class StatefulModel(TorchModel):
    """Has functional dropout, a stored activation, a growing cache, and unused and frozen parameters."""

    def __init__(self, config):
        super().__init__(config)
        self.config = {"unrelated": True}
        self.unused = nn.Linear(config.d_model, config.d_model)
        self.body.encoder.layers[0].linear1.requires_grad_(False)
        self.scales = {}

    def forward(self, source, target):
        self.logits = [F.dropout(super().forward(source, target), 0.1, self.training)]
        return self.logits[0] * self.scales.setdefault(target.size(1), torch.ones(target.size(1), 1))


class ReversedSource(Transformer):
    def forward(self, src, tgt):
        return super().forward(src.flip(1), tgt)


def build_gated_transformer(config):
    model = Transformer(config)
    model.encoder.layers[0].feed_forward = nn.Sequential(nn.Linear(config.d_model, 2 * config.d_model), nn.GLU())
    return model


class LogitWrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, src, tgt):
        return self.inner(src, tgt) + tgt[..., None]  # softmax ignores a shift


BUILDERS = [TorchModel, StatefulModel, ReversedSource, build_gated_transformer]
SETTINGS = MUON | {"workers": 2, "average": 2, "validations": 3}
pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Transformer(CONFIG).eval()


@pytest.fixture
def directory(tmp_path):
    train_tiny(tmp_path / "run", model=TorchModel, steps=2)
    return tmp_path / "run"


def test_objective_is_equal_for_logits_and_log_probabilities(model):
    batch = Batch(SRC, shift_right(SRC), SRC, 11)
    torch.testing.assert_close(Objective(LogitWrapper(model))(batch), Objective(model)(batch))


def test_uncached_greedy_search_matches_cached(model):
    assert greedy_search(LogitWrapper(model), SRC) == greedy_search(model, SRC)


@pytest.mark.parametrize("beam_size", [1, 3, 20])
def test_uncached_beam_search_matches_cached(model, beam_size):
    assert beam_search(LogitWrapper(model), SRC, beam_size, alpha=2) == beam_search(model, SRC, beam_size, alpha=2)


def test_search_calls_overridden_forward(model):
    subclass_model = ReversedSource(CONFIG).eval()
    subclass_model.load_state_dict(model.state_dict())
    assert greedy_search(subclass_model, SRC) == greedy_search(model, SRC.flip(1))


class CacheUnawareAttention(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x, context, mask, *unused):
        return self.inner(x, context, mask)


def test_replaced_module_is_decoded_without_cache(model):
    custom_model = instantiate_model(CONFIG, lambda config: Transformer(config)).eval()
    custom_model.load_state_dict(model.state_dict())
    layer = custom_model.decoder.layers[0]
    layer.self_attention = CacheUnawareAttention(layer.self_attention)
    assert beam_search(custom_model, SRC, alpha=2) == beam_search(model, SRC, alpha=2)


@pytest.mark.parametrize("builder", BUILDERS)
def test_resumed_run_matches_uninterrupted_run(tmp_path, builder):
    train_tiny(tmp_path / "expected", model=builder, **SETTINGS)
    with interrupt_at_step(4):
        train_tiny(tmp_path / "actual", model=builder, **SETTINGS)
    train_tiny(tmp_path / "actual", model=builder, resume=True, **SETTINGS)
    assert_same_run(tmp_path / "expected", tmp_path / "actual")


@pytest.mark.parametrize("builder", BUILDERS)
def test_saved_translator_reloads(tmp_path, builder):
    translator = train_tiny(tmp_path / "run", model=builder)
    translator.save(tmp_path / "copy")
    assert Translator.load(tmp_path / "copy", model=builder).translate(SOURCES) == translator.translate(SOURCES)


def test_training_works_in_bfloat16(tmp_path):
    assert type(train_tiny(tmp_path, model=TorchModel, precision="bf16", steps=2).model) is TorchModel


def test_loading_keeps_module_classes(directory):
    assert type(Translator.load(directory, model=TorchModel).model.head) is nn.Linear


@pytest.mark.parametrize("name", ["unused.weight", "body.encoder.layers.0.linear1.weight"])
def test_unused_and_frozen_parameters_do_not_change(tmp_path, name):
    for steps in (1, 6):
        train_tiny(tmp_path / str(steps), model=StatefulModel, steps=steps, **MUON)
    assert torch.equal(read_weights(tmp_path / "1")[name], read_weights(tmp_path / "6")[name])


def test_init_starts_from_custom_weights(tmp_path, directory):
    train_tiny(tmp_path / "tuned", model=TorchModel, init=directory, steps=1, learning_rate=1e-9, seed=5)
    torch.testing.assert_close(read_weights(tmp_path / "tuned"), read_weights(directory))


def test_hidden_matrices_exclude_tables():
    model = instantiate_model(CONFIG, TorchModel)
    assert set(find_hidden_matrices(model)) == {p for p in model.body.parameters() if p.dim() == 2}


def test_load_without_class_is_rejected(directory):
    with pytest.raises(UserError, match=r"custom model \(TorchModel\).*model="):
        Translator.load(directory)


def test_cli_rejects_custom_model(directory, capsys):
    assert main(["translate", "--model", str(directory), "one"]) != 0
    assert "use it from Python" in capsys.readouterr().err


class DoubledLogits(TorchModel):
    def forward(self, source, target):
        return 2 * super().forward(source, target)


@pytest.mark.parametrize("builder", [ReversedSource, DoubledLogits])
def test_load_with_other_class_is_rejected(directory, builder):
    with pytest.raises(UserError, match="`model` does not reproduce"):
        Translator.load(directory, model=builder)


@pytest.mark.parametrize("builder", [None, ReversedSource, DoubledLogits])
def test_resume_with_other_class_changes_nothing(tmp_path, builder):
    with interrupt_at_step(2):
        train_tiny(tmp_path, model=TorchModel)
    expected_files = read_files(tmp_path)
    with pytest.raises(UserError, match="model=|`model`"):
        train_tiny(tmp_path, model=builder, resume=True)
    assert read_files(tmp_path) == expected_files


def test_attention_maps_are_rejected(directory):
    with pytest.raises(UserError, match="attention maps.*TorchModel"):
        Translator.load(directory, model=TorchModel).attention("one")


def test_export_is_rejected(tmp_path, directory):
    with pytest.raises(UserError, match="export cannot be used with TorchModel"):
        export(Translator.load(directory, model=TorchModel), "transformers", tmp_path / "exported")


def test_saving_needs_config(tmp_path, directory):
    translator = Translator.load(directory, model=TorchModel)
    with pytest.raises(UserError, match="ModelConfig of TorchModel is unknown"):
        Translator(TorchModel(CONFIG), translator.languages).save(tmp_path / "copy")


def test_translator_saves_given_config(tmp_path, directory):
    languages = Translator.load(directory, model=TorchModel).languages
    config = ModelConfig(languages.src_tokenizer.get_vocab_size(), languages.tgt_tokenizer.get_vocab_size(), 8, 8, 2)
    Translator(model := TorchModel(config), languages, config).save(tmp_path / "copy")
    assert torch.equal(Translator.load(tmp_path / "copy", "cpu", TorchModel).model.head.weight, model.head.weight)


@pytest.mark.parametrize(
    ("builder", "message"),
    [
        (TorchModel(CONFIG), "got an instance of TorchModel"),
        (lambda config: None, "must return an nn.Module"),
        (lambda config: nn.Identity(), "has no parameters"),
        (lambda config: TorchModel(ModelConfig(99, 99, 8, 8, 2)), r"must return a \(batch, target, vocab\) tensor"),
    ],
)
def test_invalid_builder_is_rejected(tmp_path, builder, message):
    with pytest.raises(UserError, match=message):
        train_tiny(tmp_path, model=builder)
