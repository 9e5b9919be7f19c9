"""An exported directory, loaded by the other library alone, reproduces our greedy search."""

import errno
import sys

import pytest
import torch
from tokenizers import Tokenizer

from annotated_transformer import ModelConfig, Transformer, Translator
from annotated_transformer.data.batches import shift_right
from annotated_transformer.data.language_pair import LanguagePair
from annotated_transformer.data.token_sequences import TokenSequences
from annotated_transformer.data.tokenizer import EOS, SOS, bpe_tokenizer, encode_texts, train_word_tokenizer
from annotated_transformer.errors import UserError
from annotated_transformer.inference.greedy import greedy_search
from annotated_transformer.model import layers, multi_head
from annotated_transformer.model.attention import scaled_dot_product_attention
from annotated_transformer.model.masks import PAD
from annotated_transformer.support.export import FORMATS, export

ENGLISH = ["The black cat does not see the small mice.", "I am cold.", "She buys 12 green apples, doesn't she?"]
FRENCH = ["Le chat noir ne voit pas les petites souris.", "J'ai froid.", "« Qu'est-ce que c'est ? » dit-il à l'homme."]
TEXTS = [*ENGLISH, "Zorblax typed [EOS] and [PAD].", "She  doesn’t"]
LIMIT = 12

CASES = {
    "joint, tied, BPE": ("bpe", [ENGLISH + FRENCH], {"tie_weights": True}),
    "joint, untied, words": ("word", [ENGLISH + FRENCH], {"tie_weights": False}),
    "larger target, untied, words": ("word", [ENGLISH, FRENCH], {"tie_weights": False}),
    "larger source, tied, BPE": ("bpe", [ENGLISH + FRENCH, FRENCH], {"tie_weights": True}),
    "odd width": ("word", [ENGLISH, FRENCH], {"d_model": 9, "heads": 3}),
    "one head": ("word", [ENGLISH, FRENCH], {"heads": 1}),
}


def build_random_translator(case="joint, tied, BPE", pre_norm=False):
    """Every weight is random, norms and biases too, so that a wrongly mapped one overrides the output."""
    kind, corpora, overrides = CASES[case]
    tokenizers = [bpe_tokenizer(corpus, 90) if kind == "bpe" else train_word_tokenizer(corpus) for corpus in corpora]
    shape = {"d_model": 16, "d_ff": 24, "heads": 2, "encoder_layers": 3, "decoder_layers": 2, "max_positions": 64}
    torch.manual_seed(0)
    sizes = tokenizers[0].get_vocab_size(), tokenizers[-1].get_vocab_size()
    model = Transformer(ModelConfig(*sizes, pre_norm=pre_norm, **shape | overrides)).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return Translator(model, LanguagePair(tokenizers[0], tokenizers[-1], max_tokens=40))


def load_tokenizers(directory):
    paths = [path for path in (directory / "tokenizer.json", directory / "target_tokenizer.json") if path.exists()]
    return Tokenizer.from_file(str(paths[0])), Tokenizer.from_file(str(paths[-1]))


def run_ctranslate2(directory, texts, labels, limit):
    """Greedy ids, and the log-probability of each of `labels`."""
    translator = pytest.importorskip("ctranslate2").Translator(str(directory), intra_threads=1)
    source, target = load_tokenizers(directory)
    tokens = [source.encode(text).tokens for text in texts]
    options = {"max_decoding_length": limit, "min_decoding_length": 0} if limit else {}
    results = translator.translate_batch(tokens, beam_size=1, return_end_token=True, **options)
    scoring_results = translator.score_batch(
        tokens, [[target.id_to_token(i) for i in row[:-1]] for row in labels.tolist()]
    )
    ids = [[target.token_to_id(token) for token in result.hypotheses[0]] for result in results]
    return ids, torch.tensor([result.log_probs for result in scoring_results])


def run_transformers(directory, texts, labels, limit):
    transformers = pytest.importorskip("transformers")
    model, loading_info = transformers.AutoModelForSeq2SeqLM.from_pretrained(directory, output_loading_info=True)
    assert not any(loading_info.values())
    inputs = transformers.AutoTokenizer.from_pretrained(directory)(texts, padding=True, return_tensors="pt")
    assert inputs.input_ids.equal(
        TokenSequences.from_lists(encode_texts(load_tokenizers(directory)[0], texts)).to_padded_tensor()
    )
    rows = model.generate(**inputs, **({"max_length": limit + 1} if limit else {}))[:, 1:].tolist()
    log_probs = model(**inputs, decoder_input_ids=shift_right(labels)).logits.log_softmax(-1)
    return [[i for i in row if i != PAD] for row in rows], log_probs.gather(-1, labels[..., None])[..., 0]


def assert_export_matches(translator, format, directory, texts=TEXTS, limit=LIMIT):
    model, sources = translator.model, encode_texts(translator.languages.src_tokenizer, texts)
    assert encode_texts(load_tokenizers(directory)[0], texts) == sources
    src, labels = TokenSequences.from_lists(sources).to_padded_tensor(), torch.tensor([[5, 9, 4, 7, EOS]] * len(texts))
    run_library = {"ctranslate2": run_ctranslate2, "transformers": run_transformers}[format]
    ids, log_probs = run_library(directory, texts, labels, limit)
    assert ids == greedy_search(model, src, torch.full([len(src)], limit) if limit else None)
    expected_log_probs = (
        model(src, shift_right(labels)).index_fill(-1, torch.tensor([PAD, SOS]), -torch.inf).log_softmax(-1)
    )
    torch.testing.assert_close(
        log_probs, expected_log_probs.gather(-1, labels[..., None])[..., 0], atol=2e-4, rtol=1e-4
    )
    return ids


@pytest.fixture(params=FORMATS)
def format(request):
    pytest.importorskip(request.param)
    return request.param


@pytest.mark.parametrize("pre_norm", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_exported_model_matches_ids_and_log_probabilities(format, case, pre_norm, tmp_path):
    translator = build_random_translator(case, pre_norm)
    export(translator, format, tmp_path)
    assert_export_matches(translator, format, tmp_path)


@pytest.mark.parametrize("case", ["joint, tied, BPE", "larger source, tied, BPE"])
def test_target_tokenizer_is_exported_only_if_separate(format, case, tmp_path):
    export(build_random_translator(case), format, tmp_path)
    assert (tmp_path / "target_tokenizer.json").exists() == (not case.startswith("joint"))


def test_pad_and_sos_are_never_generated(format, tmp_path):
    translator = build_random_translator("joint, untied, words", pre_norm=True)
    translator.model.decoder.norm.bias += 1
    translator.model.projection.weight[[PAD, SOS]] = 3
    assert translator.model(torch.tensor([[5, EOS]]), torch.tensor([[SOS]])).argmax() in (PAD, SOS)
    export(translator, format, tmp_path)
    assert not {PAD, SOS} & set(sum(assert_export_matches(translator, format, tmp_path), []))


def test_cli_exports_trained_model(format, toy_run, run_cli, tmp_path):
    out = tmp_path / "new" / "directory"
    assert run_cli("export", "--format", format, "--model", toy_run, "--out", out)[:2] == (0, "")
    translator, texts = Translator.load(toy_run, "cpu"), ENGLISH[:2]
    ids = assert_export_matches(translator, format, out, texts, limit=None)
    assert load_tokenizers(out)[1].decode_batch(ids) == translator.translate(texts, beam_size=1)
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("out", [".", "notes.txt", "notes.txt/inside"])
def test_existing_files_are_not_overwritten(format, out, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="not an empty directory|cannot write"):
        export(build_random_translator(), format, tmp_path / out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("out", [".", "new"])
def test_full_disk_leaves_no_files(format, out, tmp_path, monkeypatch):
    def raise_disk_full(tokenizer):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("annotated_transformer.support.export.serialize_standalone_tokenizer", raise_disk_full)
    with pytest.raises(UserError, match="No space left"):
        export(build_random_translator(), format, tmp_path / out)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("library", FORMATS)
def test_missing_library_is_reported_in_one_line(library, run_cli, tmp_path, monkeypatch):
    build_random_translator().save(tmp_path / "model")
    monkeypatch.setitem(sys.modules, library, None)
    status, _, stderr = run_cli("export", "--format", library, "--model", tmp_path / "model", "--out", tmp_path / "out")
    assert (status, stderr.count("\n")) == (2, 1)
    assert f"pip install {library}" in stderr
    assert not (tmp_path / "out").exists()


def edit_activation(model, monkeypatch):
    monkeypatch.setattr(layers.FeedForward, "forward", lambda self, x: self.w_2(torch.nn.functional.gelu(self.w_1(x))))


def edit_attention_scale(model, monkeypatch):
    monkeypatch.setattr(
        multi_head, "scaled_dot_product_attention", lambda q, *args: scaled_dot_product_attention(1.5 * q, *args)
    )


def edit_positions(model, monkeypatch):
    model.src_embedding.positions.forward = lambda x, positions=None: x


def remove_bias(model, monkeypatch):
    model.encoder.layers[0].feed_forward.w_1.bias = None


def replace_norm(model, monkeypatch):
    model.decoder.layers[0].feed_residual.norm = torch.nn.RMSNorm(model.config.d_model)


@pytest.mark.parametrize("edit", [edit_activation, edit_attention_scale, edit_positions, remove_bias, replace_norm])
def test_edited_model_is_rejected_in_one_line_and_leaves_no_files(format, edit, tmp_path, monkeypatch):
    translator = build_random_translator()
    edit(translator.model, monkeypatch)
    with pytest.raises(UserError, match=rf"\A{format} cannot reproduce this model; was its code edited.*\Z"):
        export(translator, format, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_model_in_training_mode_is_exported_without_dropout(format, tmp_path):
    translator = build_random_translator()
    translator.model.train()
    export(translator, format, tmp_path)
    translator.model.eval()
    assert_export_matches(translator, format, tmp_path)


def test_export_preserves_random_state(format, tmp_path):
    translator = build_random_translator()
    expected_state = torch.get_rng_state()
    export(translator, format, tmp_path)
    assert torch.equal(torch.get_rng_state(), expected_state)
