from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import same_color

from annotated_transformer.errors import UserError
from annotated_transformer.plotting import diagrams


def draw_example_products():
    q, k, v = 2 * np.eye(3, 4), np.eye(5, 4), np.arange(10.0).reshape(5, 2) / 8
    return diagrams.draw_attention_products(q, k, v, np.full((3, 5), 0.2), list("abc"), list("vwxyz"))


def get_texts(figure):
    return [text for text in figure.axes[0].texts if text.get_text()]


def get_highlighted_labels(figure):
    centers = [patch.get_center() for patch in figure.axes[0].patches if same_color(patch.get_edgecolor(), "black")]
    return sorted(
        text.get_text()
        for text in get_texts(figure)
        if any(np.allclose(text.get_position(), center) for center in centers)
    )


@pytest.fixture(
    scope="module",
    params=[
        diagrams.draw_architecture,
        draw_example_products,
        diagrams.draw_head_split,
        diagrams.draw_multi_head,
        diagrams.draw_kv_cache,
    ],
)
def figure(request):
    return request.param()


@pytest.fixture(scope="module")
def text_boxes(figure):
    renderer = FigureCanvasAgg(figure).get_renderer()
    return [(text.get_text(), text.get_window_extent(renderer)) for text in get_texts(figure)]


def test_text_is_inside_figure(figure, text_boxes):
    assert [label for label, box in text_boxes if figure.bbox.count_contains(box.corners()) < 4] == []


def test_texts_do_not_overlap(text_boxes):
    assert [(a, b) for (a, a_box), (b, b_box) in combinations(text_boxes, 2) if a_box.overlaps(b_box)] == []


@pytest.mark.parametrize(
    ("highlight", "expected_labels"),
    [
        (None, []),
        ("attention", ["cross attention", "self-attention", "self-attention"]),
        ("masks", ["causal mask", "padding mask", "padding mask"]),
        ("embeddings", ["+ positional encoding"] * 2 + ["token embedding"] * 2),
        ("output", ["linear projection", "log-softmax"]),
    ],
)
def test_highlight_outlines_only_its_boxes(highlight, expected_labels):
    assert get_highlighted_labels(diagrams.draw_architecture(highlight)) == expected_labels


@pytest.mark.parametrize("part", diagrams.PARTS)
def test_every_part_has_a_box(part):
    assert get_highlighted_labels(diagrams.draw_architecture(part))


def test_every_sublayer_has_a_residual_connection():
    lines = diagrams.draw_architecture().axes[0].lines
    polylines = [line for line in lines if len(line.get_xdata()) > 1]  # the legend's arrow has no polyline
    assert sum(same_color(line.get_color(), diagrams.RESIDUAL_COLOR) for line in polylines) == 5


def test_unknown_highlight_lists_the_parts():
    with pytest.raises(UserError, match=r"highlight must be one of attention, .*, got 'heads'"):
        diagrams.draw_architecture("heads")


def test_attention_products_show_the_weighted_average_of_values():
    labels = [text.get_text() for text in get_texts(draw_example_products())]
    start = labels.index("(key, d_v)") + 1
    assert [float(label) for label in labels[start : start + 6]] == pytest.approx([0.5, 0.625] * 3, abs=0.006)
