import subprocess
import sys

import numpy as np
import pytest
from matplotlib import font_manager

from annotated_transformer.plotting import token_figures

pytestmark = pytest.mark.filterwarnings("error")


def draw_row_labels(tokens):
    figure = token_figures.draw_heatmaps({"map": np.eye(len(tokens))}, 1, tokens, tokens, ("query", "key"))
    figure.draw_without_rendering()
    return [label.get_text() for label in figure.axes[0].get_yticklabels()]


def test_joiners_stay_inside_words():
    tokens = ["▁می\u200cخواهم", "ه\u200d"]
    assert draw_row_labels(tokens) == tokens


def test_joiner_alone_is_named():
    assert draw_row_labels(["\u200c", "\u200d"]) == ["⟨ZWNJ⟩", "⟨ZWJ⟩"]


def test_missing_font_gives_code_points_and_one_warning(monkeypatch):
    monkeypatch.setattr(token_figures, "find_font_family", lambda character, preferred: None)
    with pytest.warns(UserWarning, match="has '猫'.*fonts-noto-cjk.*html") as warning_records:
        assert draw_row_labels(["猫"]) == ["⟨U+732B⟩"]
    assert len(warning_records) == 1


def test_font_missing_from_matplotlib_cache_is_registered(monkeypatch):
    *other_fonts, new_font = {font.fname: font for font in font_manager.fontManager.ttflist}.values()
    monkeypatch.setattr(font_manager.fontManager, "ttflist", other_fonts)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [new_font.fname, __file__])
    token_figures.register_new_fonts.__wrapped__()
    assert font_manager.fontManager.ttflist[-1].fname == new_font.fname


def test_pyplot_is_not_imported():
    code = "import sys, annotated_transformer.plotting.token_figures; sys.exit('matplotlib.pyplot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
