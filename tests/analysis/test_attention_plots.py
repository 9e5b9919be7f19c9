import io
import warnings
from dataclasses import replace
from itertools import chain, pairwise, product
from types import SimpleNamespace

import matplotlib.pyplot as plt
import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from torch.testing import assert_close

from annotated_transformer import Translator, UserError, plot_attention, view_attention
from annotated_transformer.analysis.attention_plots import (
    KINDS,
    LabeledAttention,
    label_attention,
    merge_words,
    save_attention,
)
from annotated_transformer.inference.translator import AttentionMaps

pytestmark = pytest.mark.filterwarnings("error")


def make_random_maps(source, target, encoder_layers=3, decoder_layers=2, heads=3):
    generator = torch.Generator().manual_seed(0)

    def sample_weights(layers, queries, keys):
        return (3 * torch.randn(layers, heads, len(queries), len(keys), generator=generator)).softmax(-1)

    encoder = sample_weights(encoder_layers, source, source)
    decoder, cross = sample_weights(decoder_layers, target, target), sample_weights(decoder_layers, target, source)
    return AttentionMaps(source, target, encoder, decoder, cross, "")


def make_tokens(count):
    return [f"▁word{i}" for i in range(count)]


MAPS = make_random_maps(["▁Hi", ".", "[EOS]"], ["▁Sal", "ut", "▁toi", ".", "[EOS]"])


def get_panels(figure):
    return [ax for ax in figure.axes if ax.get_title()]


def get_texts(labels):
    return [label.get_text() for label in labels]


@pytest.mark.parametrize("kind", KINDS)
def test_each_panel_shows_the_head_in_its_title(kind):
    weights, axes = getattr(MAPS, kind), get_panels(plot_attention(MAPS, kind))
    expected_titles = [f"layer {layer}, head {head}" for layer in range(len(weights)) for head in range(3)]
    assert [ax.get_title() for ax in axes] == expected_titles
    for ax, expected_weights in zip(axes, weights.flatten(0, 1)):
        assert_close(torch.tensor(ax.images[0].get_array()), expected_weights)


def test_color_scale_is_zero_to_one():
    assert {ax.images[0].get_clim() for ax in get_panels(plot_attention(MAPS))} == {(0, 1)}


@pytest.mark.parametrize(
    "kind, expected_rows, expected_columns",
    [
        ("encoder", MAPS.source_tokens, MAPS.source_tokens),
        ("decoder", MAPS.target_tokens, ["[SOS]", "▁Sal", "ut", "▁toi", "."]),
        ("cross", MAPS.target_tokens, MAPS.source_tokens),
    ],
)
def test_tick_labels_are_query_and_key_tokens(kind, expected_rows, expected_columns):
    bottom_left = get_panels(plot_attention(MAPS, kind))[-3]
    assert get_texts(bottom_left.get_yticklabels()) == expected_rows
    assert get_texts(bottom_left.get_xticklabels()) == expected_columns


@pytest.mark.parametrize("options, expected_count", [({"layer": 1}, 3), ({"head": 0}, 2)])
def test_layer_or_head_limits_panel_count(options, expected_count):
    assert len(get_panels(plot_attention(MAPS, **options))) == expected_count


@pytest.mark.parametrize("head, expected_weights", [(2, MAPS.cross[1, 2]), ("mean", MAPS.cross[1].mean(0))])
def test_layer_and_head_select_one_map(head, expected_weights):
    (ax,) = get_panels(plot_attention(MAPS, layer=1, head=head))
    assert_close(torch.tensor(ax.images[0].get_array()), expected_weights)


def test_lines_join_each_key_to_its_query():
    cross = torch.eye(3)[[1, 1, 0, 2, 2]].expand(2, 3, 5, 3)
    (ax,) = get_panels(plot_attention(replace(MAPS, cross=cross), layer=0, head=0, lines=True))
    endpoints = [(line[0, 1], line[1, 1]) for line in ax.collections[0].get_segments()]
    assert endpoints == [(1, 0), (1, 1), (0, 2), (2, 3), (2, 4)]


def test_lines_have_keys_on_the_left_and_queries_on_the_right():
    (ax,) = get_panels(plot_attention(MAPS, layer=0, head=0, lines=True))
    assert get_texts(ax.get_yticklabels()) == MAPS.source_tokens
    assert get_texts(ax.child_axes[0].get_yticklabels()) == MAPS.target_tokens


@pytest.mark.parametrize(
    "options, expected_message",
    [
        ({"layer": 2}, r"layer .* \[0, 1\] .* got 2"),
        ({"layer": -1}, r"layer .* \[0, 1\]"),
        ({"layer": 3, "kind": "encoder"}, r"layer .* \[0, 2\]"),
        ({"head": 3}, r"head .* \[0, 2\] .* got 3"),
        ({"head": "average"}, r"head .* \[0, 2\]"),
        ({"kind": "cros"}, "did you mean 'cross'"),
    ],
)
@pytest.mark.parametrize("name", ["map.png", "map.html"])
def test_invalid_selection_is_rejected_before_writing(tmp_path, name, options, expected_message):
    with pytest.raises(UserError, match=expected_message):
        save_attention(MAPS, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_merging_adds_columns_and_averages_rows():
    weights = torch.tensor([[0.1, 0.2, 0.7], [0.5, 0.4, 0.1], [0.0, 0.2, 0.8]])
    tokens = ["▁a", "b", "▁c"]
    assert_close(merge_words(LabeledAttention(weights, tokens, tokens)).weights, torch.tensor([[0.6, 0.4], [0.2, 0.8]]))


@pytest.mark.parametrize("kind", KINDS)
def test_merged_rows_sum_to_one(kind):
    sums = merge_words(label_attention(MAPS, kind)).weights.sum(-1)
    assert_close(sums, torch.ones_like(sums))


@pytest.mark.parametrize(
    "tokens, expected_words",
    [
        ("[SOS] ▁l' ho mme , ▁dit - il . [EOS]", "[SOS] l'homme , dit-il . [EOS]"),
        ("▁ 4 8 . 5 ▁ ? ▁ [EOS]", "48.5 ? ▁ [EOS]"),
        ("▁क ा ▁😀", "का 😀"),
        ("[EOS]", "[EOS]"),
        ("▁कि त ा ब । [EOS]", "किताब । [EOS]"),
        ("▁می \u200c خوا هم ؟", "می\u200cخواهم ؟"),
        ("▁o \u0323 mo \u0323 \u0301 .", "o\u0323mo\u0323\u0301 ."),
        ("▁ 黑 猫 。 狗 P C [EOS]", "黑 猫 。 狗 PC [EOS]"),
        ("▁แมว ก ิน ปลา", "แมว กิน ปลา"),
        ('▁" Go od " ▁a [UNK] b', '" Good " a [UNK] b'),
    ],
)
def test_merge_words_detects_word_boundaries(tokens, expected_words):
    tokens = tokens.split()
    assert merge_words(LabeledAttention(torch.eye(len(tokens)), tokens, tokens)).keys == expected_words.split()


@pytest.fixture(scope="module", params=product([(3, 3), (60, 55), (3, 60), (350, 300)], [False, True]), ids=str)
def layout(request):
    """A rendered panel, with the tick labels and bounding boxes of its two labeled axes."""
    lengths, lines = request.param
    figure = plot_attention(make_random_maps(*map(make_tokens, lengths)), layer=0, head=0, lines=lines)
    renderer, (ax,) = FigureCanvasAgg(figure).get_renderer(), get_panels(figure)
    figure.draw_without_rendering()
    labels = [axis.get_ticklabels() for axis in (ax.yaxis, ax.child_axes[0].yaxis if lines else ax.xaxis)]
    boxes = [[label.get_window_extent(renderer) for label in axis_labels] for axis_labels in labels]
    return SimpleNamespace(figure=figure, lengths=lengths, labels=labels, boxes=boxes)


def test_figure_size_is_bounded(layout):
    assert max(layout.figure.get_size_inches()) < 10


def test_every_token_is_labeled_up_to_70_tokens(layout):
    assert (sorted(map(len, layout.labels)) == sorted(layout.lengths)) == (max(layout.lengths) <= 70)


def test_labels_have_minimum_font_size(layout):
    assert min(label.get_size() for label in chain(*layout.labels)) >= 6.49


def test_labels_are_inside_the_figure(layout):
    assert all(layout.figure.bbox.contains(*corner) for box in chain(*layout.boxes) for corner in box.corners())


def test_labels_do_not_overlap(layout):
    for boxes in layout.boxes:
        assert not any(box.padded(-1).overlaps(next_box.padded(-1)) for box, next_box in pairwise(boxes))


def test_only_outer_panels_have_tick_labels():
    axes = get_panels(plot_attention(make_random_maps(make_tokens(9), make_tokens(11), decoder_layers=6, heads=8)))
    assert len(axes) == 48
    assert [i for i, ax in enumerate(axes) if len(ax.get_yticks())] == list(range(0, 48, 8))
    assert [i for i, ax in enumerate(axes) if len(ax.get_xticks())] == list(range(40, 48))


SPECIAL_TOKENS = ["$5 and $6", r"$\frac$", "<b>", "</script>", "😀🦛", "猫", "\x00\u200b", "x" * 300]
SPECIAL_MAPS = make_random_maps(SPECIAL_TOKENS, SPECIAL_TOKENS[::-1])


@pytest.fixture
def ignore_missing_fonts():
    warnings.filterwarnings("ignore", "no installed font has")  # pytest restores the filters


@pytest.mark.usefixtures("ignore_missing_fonts")
@pytest.mark.parametrize("suffix, expected_header", [("png", b"\x89PNG"), ("svg", b"<?xml"), ("PDF", b"%PDF")])
def test_special_tokens_save_without_warnings(tmp_path, caplog, suffix, expected_header):
    path = tmp_path / f"map.{suffix}"
    save_attention(SPECIAL_MAPS, path, layer=0, head=0)
    assert path.read_bytes().startswith(expected_header)
    assert list(tmp_path.iterdir()) == [path]
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.usefixtures("ignore_missing_fonts")
def test_markup_tokens_are_labeled_verbatim():
    assert get_texts(plot_attention(SPECIAL_MAPS, layer=0, head=0).axes[0].get_xticklabels())[:4] == SPECIAL_TOKENS[:4]


def test_unknown_extension_is_rejected(tmp_path):
    with pytest.raises(UserError, match=r"extension must be \.png, \.svg, \.pdf or \.html$"):
        save_attention(MAPS, tmp_path / "map.gif")


@pytest.mark.parametrize("name", ["map.png", "map.html"])
def test_missing_directory_is_reported(tmp_path, name):
    with pytest.raises(UserError, match="^cannot write .*No such file or directory"):
        save_attention(MAPS, tmp_path / "missing" / name, layer=0, head=0)


SUFFIXES = ["html", "png", "svg", "pdf"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_foreign_file_is_not_replaced(tmp_path, suffix):
    path = tmp_path / f"report.{suffix}"
    if suffix == "html":
        path.write_text(f"<!doctype html>{view_attention(MAPS)._repr_html_()}", encoding="utf-8")
    else:
        Figure(figsize=(1, 1)).savefig(path)
    expected_content = path.read_bytes()
    with pytest.raises(UserError, match="report.* exists .* choose another name"):
        save_attention(MAPS, path, layer=0, head=0)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [expected_content]


def test_pdf_that_includes_an_attention_map_is_not_replaced(tmp_path):
    save_attention(MAPS, path := tmp_path / "paper.pdf", layer=0, head=0)
    path.write_bytes(b"%PDF-1.5\n" + path.read_bytes())
    with pytest.raises(UserError, match="exists"):
        save_attention(MAPS, path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_own_file_is_replaced(tmp_path, suffix):
    save_attention(MAPS, path := tmp_path / f"map.{suffix}", layer=0, head=0)
    previous_content = path.read_bytes()
    save_attention(make_random_maps(make_tokens(6), make_tokens(7)), path, layer=0, head=0)
    assert path.read_bytes() != previous_content


RELEASE_0_1_PAGE_START = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>Attention</title>
<style>
"""


@pytest.mark.parametrize("content", ["", RELEASE_0_1_PAGE_START], ids=["empty", "release_0_1"])
def test_empty_file_or_older_page_is_replaced(tmp_path, content):
    (tmp_path / "map.html").write_bytes(content.encode())
    save_attention(MAPS, tmp_path / "map.html")
    assert (tmp_path / "map.html").read_text(encoding="utf-8") == view_attention(MAPS).page


def test_cli_rejects_foreign_page_in_one_line(run_cli, tmp_path):
    (tmp_path / "index.html").write_text("<h1>Home</h1>")
    status, stdout, stderr = run_cli("attention", "I am cold.", "--device", "cpu", "--out", tmp_path / "index.html")
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert (tmp_path / "index.html").read_text() == "<h1>Home</h1>"


def test_lines_with_html_warns_and_writes_the_view(tmp_path):
    with pytest.warns(UserWarning, match="lines=True has no effect"):
        save_attention(MAPS, tmp_path / "map.html", lines=True)
    assert (tmp_path / "map.html").read_text(encoding="utf-8") == view_attention(MAPS).page


def test_figure_renders_as_png():
    assert plt.imread(io.BytesIO(plot_attention(MAPS, layer=0, head=0)._repr_png_())).std() > 0


def test_pyplot_state_is_unchanged():
    expected_state = plt.get_fignums(), plt.rcParams.copy()
    plot_attention(MAPS, layer=0, head=0)._repr_png_()
    assert (plt.get_fignums(), plt.rcParams.copy()) == expected_state


def test_global_layout_engine_is_ignored():
    with plt.rc_context({"figure.constrained_layout.use": True}):
        figure = plot_attention(MAPS, layer=0, head=0)
        figure.savefig(io.BytesIO(), bbox_inches="tight")
    assert figure.get_layout_engine() is None


@pytest.fixture
def command(toy_run, tmp_path):
    return "attention", "I am cold.", "--model", toy_run, "--device", "cpu", "--out", tmp_path / "command.png"


def test_cli_output_matches_save_attention(command, toy_run, run_cli, tmp_path):
    options = "--kind", "decoder", "--layer", 1, "--head", 2, "--words", "--lines", "--translation", "J'ai faim."
    assert run_cli(*command, *options) == (0, "J'ai faim.\n", "")
    maps = Translator.load(toy_run, "cpu").attention("I am cold.", "J'ai faim.")
    save_attention(maps, tmp_path / "expected.png", "decoder", 1, 2, words=True, lines=True)
    assert (tmp_path / "command.png").read_bytes() == (tmp_path / "expected.png").read_bytes()


def test_cli_accepts_mean_head(command, run_cli):
    assert run_cli(*command, "--head", "mean")[0] == 0


def test_cli_reports_invalid_layer_in_one_line(command, run_cli):
    expected_stderr = "error: layer must be an integer in [0, 1] for cross attention, got 9\n"
    assert run_cli(*command, "--layer", 9) == (2, "", expected_stderr)


def test_cli_reports_lines_with_html_in_one_line(run_cli, tmp_path):
    command = "attention", "I am cold.", "--device", "cpu"
    with warnings.catch_warnings(action="default"):
        status, _, stderr = run_cli(*command, "--lines", "--out", tmp_path / "map.html")
    assert status == 0
    assert stderr == "warning: --lines has no effect on .html output, which always draws lines\n"


@pytest.mark.parametrize("words", [False, True])
def test_copied_characters_are_labeled_as_written(words):
    maps = Translator.load(device="cpu").attention("I saw 猫 today.")
    attention = label_attention(maps, "cross")
    labels = "".join((merge_words(attention) if words else attention).queries)
    assert "猫" in labels
    assert "[UNK]" not in labels
