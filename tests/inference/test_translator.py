"""`Translator`: normalization, unknown tokens, batching, argument validation and concurrent calls."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event

import pytest
import torch

from annotated_transformer import ModelConfig, Transformer, Translator, UserError
from annotated_transformer.data.language_pair import LanguagePair
from annotated_transformer.data.tokenizer import EOS, bpe_tokenizer, train_word_tokenizer
from annotated_transformer.inference import batched_search

TEXTS = ["Hi. Bye. I don't like this café.", "Marie paid ten francs.", "« Qu'est-ce que c'est ? » dit-il."]
BLANK_TEXTS = ["", " \t\u00a0", "\u200b", "\u200d\u200c", "\ufeff\u2060", "\0", "\x1c", "▁"]
UNKNOWN_TEXTS = ["4817", "🦔", "👩\u200d🚀", "ありがとう", "Жук"]


def build_translator(tokenizer):
    torch.manual_seed(0)
    size = tokenizer.get_vocab_size()
    model = Transformer(ModelConfig(size, size, 12, 20, 3, 1, 1, dropout=0.3, tie_weights=False))
    return Translator(model.eval(), LanguagePair(tokenizer, tokenizer, max_tokens=40))


@pytest.fixture(params=["word", "bpe"])
def translator(request):
    return build_translator(train_word_tokenizer(TEXTS) if request.param == "word" else bpe_tokenizer(TEXTS, 100, 1))


@pytest.fixture
def echo_translator(translator, monkeypatch):
    """A translator whose search returns its source, so that the result shows the model's input."""
    monkeypatch.setattr(batched_search, "search_in_batches", lambda model, sentences, *args, **kwargs: list(sentences))
    return translator


def test_line_structure_is_preserved(echo_translator):
    assert echo_translator.translate(["Hi.", "", "Bye."]) == ["Hi.", "", "Bye."]
    assert echo_translator.translate("\nHi.  Bye.\r\n \r\nBye.\u2028Hi.\n") == "\nHi. Bye.\n\nBye. Hi.\n"


def test_any_iterable_is_accepted(echo_translator):
    assert echo_translator.translate(iter(["Hi."])) == ["Hi."]


def test_uppercase_sentence_is_normalized(echo_translator):
    assert echo_translator.translate("MARIE PAID TEN FRANCS.") == "Marie paid ten francs."


def test_french_punctuation_round_trips(echo_translator):
    assert echo_translator.translate(TEXTS[2]) == TEXTS[2]


@pytest.mark.parametrize("unknown", UNKNOWN_TEXTS)
def test_unknown_tokens_are_copied(echo_translator, unknown):
    assert echo_translator.translate(f"Marie paid {unknown} francs.") == f"Marie paid {unknown} francs."


@pytest.mark.parametrize("unknown", UNKNOWN_TEXTS)
def test_unknown_tokens_without_position_are_marked(translator, monkeypatch, unknown):
    monkeypatch.setattr(batched_search, "search_in_batches", lambda model, sentences, *args: [[EOS]] * len(sentences))
    assert translator.translate(f"Marie paid {unknown} francs.") == f"[UNK: {unknown}]"


def test_model_without_letters_reads_every_line(monkeypatch):
    tokenizer = train_word_tokenizer(["1 + 2 3"])
    answer = tokenizer.encode("3").ids
    monkeypatch.setattr(batched_search, "search_in_batches", lambda model, sentences, *args: [answer])
    assert build_translator(tokenizer).translate("1 + 2") == "3"


def test_blank_text_translates_to_empty_string(translator):
    assert translator.translate(BLANK_TEXTS) == [""] * len(BLANK_TEXTS)


def test_empty_list_translates_to_empty_list(translator):
    assert translator.translate([]) == []


def test_attention_rejects_blank_text(translator):
    for blank in BLANK_TEXTS:
        with pytest.raises(UserError, match="no text"):
            translator.attention(blank)


def test_unicode_variants_normalize_identically(echo_translator):
    expected_text = "I don't like this café."
    replacements = [("'", "’"), ("é", "e\u0301"), ("li", "li\u00ad"), ("I", "\ufeffI"), ("th", "t\u200bh")]
    replacements += [(" ", space) for space in ["\u00a0", "\u202f", "\t", "\0", " ▁ ", "  "]]
    assert set(echo_translator.translate([expected_text.replace(*replacement) for replacement in replacements])) == {
        expected_text
    }


@pytest.mark.parametrize("unknown", UNKNOWN_TEXTS)
def test_translate_preserves_unknown_characters(translator, unknown):
    assert set(unknown) <= set(translator.translate(f"Marie paid {unknown} francs."))


def test_special_token_names_in_text_are_not_parsed(echo_translator):
    assert echo_translator.translate("Hi [EOS] Bye [PAD] [UNK].") == "Hi [EOS] Bye [PAD] [UNK]."


@pytest.mark.parametrize("invalid_input", [None, 3, b"Hi.", b"", [None], ["Hi.", float("nan")], [["Hi."]]])
def test_non_string_input_is_rejected(translator, invalid_input):
    for method in (translator.translate, translator.attention):
        with pytest.raises(UserError, match="expected text as a string"):
            method(invalid_input)


def test_lone_surrogate_is_rejected_with_ascii_message(translator):
    for method in (translator.translate, translator.attention, lambda text: translator.attention("Hi.", text)):
        with pytest.raises(UserError, match="not a character") as error_info:
            method("caf\udce9")
        assert str(error_info.value).isascii()


@pytest.mark.parametrize("beam_size", [0, 65, 2.5, "4"])
def test_invalid_beam_size_is_rejected(translator, beam_size):
    for method in (translator.translate, translator.attention):
        with pytest.raises(UserError, match=r"beam_size must be an integer in \[1, 64\], got"):
            method("Hi.", beam_size=beam_size)


@pytest.mark.parametrize("alpha", [-1, float("nan"), float("inf"), "0.6"])
def test_invalid_alpha_is_rejected(translator, alpha):
    with pytest.raises(UserError, match="alpha must be a finite number of at least 0, got"):
        translator.translate("Hi.", alpha=alpha)


def test_nan_weights_are_reported(translator):
    translator.model.projection.weight.data.fill_(torch.nan)
    with pytest.raises(UserError, match="NaN"):
        translator.translate("Hi.")


def test_token_limit_applies_per_sentence(echo_translator):
    assert echo_translator.translate("ten " * 40) == ("ten " * 40).strip()
    assert echo_translator.translate("Hi. " * 100) == ("Hi. " * 100).strip()


def test_sentence_over_token_limit_is_rejected(echo_translator):
    for text in ["ten " * 41, "ten " * 100_000, "a" * 500_000]:
        with pytest.raises(UserError, match="over the limit of 40 tokens"):
            echo_translator.translate(["Hi.", text])


@pytest.mark.parametrize("training", [False, True])
def test_results_are_deterministic_in_either_mode(translator, training):
    translator.model.train(training)
    first, second = translator.attention("Hi."), translator.attention("Hi.")
    assert translator.translate("Hi.") == first.translation == second.translation
    assert torch.equal(first.cross, second.cross)


@pytest.mark.parametrize("training", [False, True])
def test_training_mode_is_restored(translator, training):
    translator.model.train(training)
    translator.translate("Hi.")
    translator.attention("Hi.")
    assert {layer.training for layer in translator.model.modules()} == {training}


def test_attention_maps_have_one_row_per_token_of_given_translation():
    maps = build_translator(train_word_tokenizer(TEXTS)).attention("Zorblax.", "Marie paid ten.")
    assert maps.source_tokens == ["▁Zorblax", ".", "[EOS]"]
    assert maps.decoder_keys == ["[SOS]", "▁Marie", "▁paid", "▁ten", "."]
    assert [weights.shape for weights in (maps.encoder, maps.decoder, maps.cross)] == [
        (1, 3, 3, 3),
        (1, 3, 5, 5),
        (1, 3, 5, 3),
    ]


@pytest.mark.parametrize("text", ["Hi. Bye.", "- Hi.\n\n  Marie paid 5 to {name}.\n---", "---", "🦔", "HI BYE HI"])
@pytest.mark.parametrize("method", ["attention", "trace"])
def test_maps_explain_the_result_of_translate(translator, method, text):
    maps = getattr(translator, method)(text)
    assert maps.translation == translator.translate(text)
    assert maps.cross.shape[2:] == (len(maps.target_tokens), len(maps.source_tokens))
    for weights in (maps.encoder, maps.decoder, maps.cross):
        torch.testing.assert_close(weights.sum(dim=-1), torch.ones(weights.shape[:-1]))


def test_each_sentence_has_its_own_block(translator):
    whole, first, second = map(translator.trace, ["Hi. Marie paid.", "Hi.", "Marie paid."])
    assert whole.decoder_keys == first.decoder_keys + second.decoder_keys
    assert torch.equal(whole.cross[0, 0], torch.block_diag(first.cross[0, 0], second.cross[0, 0]))
    assert torch.equal(whole.decoder_states, torch.cat([first.decoder_states, second.decoder_states], dim=1))


def test_copied_text_labels_its_tokens(echo_translator):
    maps = echo_translator.attention("Marie paid 🦔 {name}.")
    for tokens in (maps.source_tokens, maps.target_tokens):
        assert "".join(tokens) == "▁Marie▁paid▁🦔▁{name}.[EOS]"


def test_given_translation_is_paired_by_sentence(translator):
    assert translator.attention("Hi. Bye.", "Bye. Hi.").decoder_keys.count("[SOS]") == 2
    assert translator.attention("Hi. Bye.", "Bye.").decoder_keys.count("[SOS]") == 1


def test_maps_of_long_text_are_refused(echo_translator):
    with pytest.raises(UserError, match="over the limit of 2,048"):
        echo_translator.attention("Hi. " * 1000)


def test_trace_runs_from_embedding_to_stack_output(translator):
    trace, model = translator.trace("Hi."), translator.model
    src = torch.tensor([translator.languages.src_tokenizer.encode("Hi.").ids])
    torch.testing.assert_close(trace.encoder_states, torch.cat([model.src_embedding(src), model.encode(src)]))
    assert trace.decoder_states.shape == (2, len(trace.target_tokens), 12)


class TestConcurrentCalls:
    """The model is in training mode, so dropout changes a result if one call restores the mode too early."""

    MANY_TEXTS = [f"Marie paid {'ten ' * (index % 3)}francs." for index in range(170)]  # two batches

    @pytest.fixture
    def translator(self):
        translator = build_translator(train_word_tokenizer(TEXTS))
        translator.model.train()
        return translator

    @pytest.fixture(params=["translate", "attention", "trace"])
    def compute_result(self, request, translator):
        if request.param == "translate":
            return lambda: translator.translate(self.MANY_TEXTS)
        if request.param == "trace":
            return lambda: translator.trace("Marie paid ten francs.").decoder_states.tolist()
        return lambda: translator.attention("Marie paid ten francs.").cross.tolist()

    def test_results_match_serial_call(self, compute_result):
        expected_result, barrier = compute_result(), Barrier(2, timeout=60)

        def compute_after_barrier(_):
            barrier.wait()
            return [compute_result() for _ in range(2)]

        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(compute_after_barrier, range(2))) == [[expected_result] * 2] * 2

    @pytest.fixture
    def overlapping_calls(self, translator, monkeypatch):
        """Run two calls such that the first to start is the first to finish, and yield the thread count before."""
        started, released = [Event(), Event()], [Event(), Event()]

        def search_when_released(model, src, *args, **kwargs):
            call_index = int(src.size(1) > 3)
            started[call_index].set()
            assert released[call_index].wait(60)
            return [[EOS]] * len(src)

        monkeypatch.setattr(batched_search, "beam_search", search_when_released)
        original_count = torch.get_num_threads()
        torch.set_num_threads(4)
        with ThreadPoolExecutor(2) as pool:
            futures = []
            for text, event in zip(["Hi.", "Marie paid ten francs."], started):
                futures.append(pool.submit(translator.translate, [text] * 170))
                assert event.wait(60)
            for future, event in zip(futures, released):
                event.set()
                future.result()
        yield 4
        torch.set_num_threads(original_count)

    def test_thread_count_is_restored(self, overlapping_calls):
        with ThreadPoolExecutor(1) as pool:  # a new thread adopts the process-wide default
            assert pool.submit(torch.get_num_threads).result() == overlapping_calls
        assert torch.get_num_threads() == overlapping_calls

    def test_training_mode_is_restored(self, translator, overlapping_calls):
        assert all(layer.training for layer in translator.model.modules())


def test_worker_pool_restores_callers_thread_count():
    expected_count = torch.get_num_threads()
    build_translator(train_word_tokenizer(TEXTS)).translate(["Hi."] * 170, beam_size=1)
    assert torch.get_num_threads() == expected_count
