"""The interactive view, driven in headless Chromium."""

import shutil

import pytest
import torch

from annotated_transformer.analysis.attention_plots import save_attention, view_attention
from annotated_transformer.inference.translator import AttentionMaps

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="no Chromium on PATH")
expect = playwright.expect

SOURCE = ["▁<b>bold</b>", "▁</script>", "▁$5 and $6", "▁<!--<script>", '▁"&amp;猫😀', "[EOS]"]
TARGET = ["▁Sal", "ut", "▁<i>toi", "[EOS]"]
WHITE, DARK = "rgb(255, 255, 255)", "rgb(22, 24, 28)"


def make_shifted_weights(layers, queries, keys):
    """Return two heads a layer, in which query q attends only to key q + layer + head."""
    key = torch.arange(layers)[:, None, None] + torch.arange(2)[:, None] + torch.arange(queries)
    return torch.eye(keys)[key % keys]


MAPS = AttentionMaps(
    SOURCE, TARGET, make_shifted_weights(3, 6, 6), torch.eye(4).expand(2, 2, 4, 4), make_shifted_weights(2, 4, 6), ""
)


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """A page on which any script error, blocked resource or request for anything but a page fails the test."""
    page, errors = browser.new_page(offline=True, has_touch=True), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: request.url.endswith("/map.html") or errors.append(request.url))
    yield page
    page.close()
    assert not errors


@pytest.fixture
def view(page, tmp_path):
    save_attention(MAPS, tmp_path / "map.html", layer=0, head=0)
    page.goto((tmp_path / "map.html").as_uri())
    return page


def test_markup_in_tokens_is_escaped(view):
    expect(view.locator("#keys .token")).to_have_text([token.lstrip("▁") for token in SOURCE])
    view.locator("#queries .token").nth(2).hover()
    expect(view.get_by_role("status")).to_contain_text("to write “<i>toi”, the model looks at “$5 and $6” 100%")
    expect(view.locator("b, i")).to_have_count(0)


def test_all_lines_are_drawn_initially(view):
    expect(view.locator("#lines path")).to_have_count(4)


@pytest.fixture
def mean_view(view):
    view.select_option("#layer", "1")
    view.select_option("#head", "mean")
    return view


def test_hovering_a_query_shows_its_keys(mean_view):
    mean_view.locator("#queries .token").first.hover()
    expect(mean_view.get_by_role("status")).to_contain_text("“</script>” 50%, “$5 and $6” 50%")
    expect(mean_view.locator("#lines path")).to_have_count(2)


def test_hovering_a_key_shows_its_queries(mean_view):
    mean_view.locator("#keys .token").nth(2).hover()
    expect(mean_view.get_by_role("status")).to_have_text("“$5 and $6” is looked at by “Sal” 50%, “ut” 50%.")


def test_thumbnail_selects_layer_and_head(view):
    view.select_option("#kind", "encoder")
    view.get_by_title("layer 2, head 1").click()
    view.locator("#queries .token").first.hover()
    expect(view.get_by_role("status")).to_have_text("“<b>bold</b>” looks at “<!--<script>” 100%.")


def test_changing_kind_clamps_layer(view):
    view.select_option("#kind", "encoder")
    view.select_option("#layer", "2")
    view.select_option("#kind", "cross")
    expect(view.locator("#layer")).to_have_value("1")


def test_whole_words_checkbox_merges_tokens(view):
    view.get_by_label("Whole words").check()
    expect(view.locator("#queries .token")).to_have_text(["Salut", "<i>toi", "[EOS]"])


@pytest.fixture
def second_step(view):
    view.select_option("#kind", "decoder")
    view.click("#next", click_count=2)
    return view


def test_next_advances_the_step(second_step):
    expect(second_step.get_by_role("status")).to_have_text("Step 2 of 4: to write “ut”, the model looks at “Sal” 100%.")


def test_stepping_dims_future_tokens(second_step):
    expect(second_step.locator("#queries .future")).to_have_text(["<i>toi", "[EOS]"])
    expect(second_step.locator("#keys .future")).to_have_text(["ut", "<i>toi"])


def test_back_returns_to_the_previous_step(second_step):
    second_step.click("#back")
    expect(second_step.locator(".active")).to_have_text("Sal")


def test_show_all_clears_the_step(second_step):
    second_step.click("#all")
    expect(second_step.locator(".future")).to_have_count(0)


@pytest.fixture
def keyboard_view(view):
    """The view at layer 1, head 1 and step 2, reached with the keyboard only."""
    for key in ["Tab", "Tab", "ArrowDown", "Tab", "ArrowDown", *["Tab"] * 6, "ArrowRight"]:
        view.keyboard.press(key)
    return view


def test_keyboard_selects_layer_head_and_step(keyboard_view):
    expect(keyboard_view.get_by_role("status")).to_contain_text("to write “ut”, the model looks at “<!--<script>” 100%")


def test_navigation_keys_move_focus(keyboard_view):
    for key, expected_text in [("End", "[EOS]"), ("ArrowRight", "[EOS]"), ("ArrowLeft", "<i>toi"), ("Home", "Sal")]:
        keyboard_view.keyboard.press(key)
        expect(keyboard_view.locator(".active:focus")).to_have_text(expected_text)


def test_escape_clears_the_step(keyboard_view):
    keyboard_view.keyboard.press("Escape")
    expect(keyboard_view.locator(".active")).to_have_count(0)


def test_changing_kind_keeps_the_step(second_step):
    second_step.select_option("#kind", "cross")
    expect(second_step.get_by_role("status")).to_contain_text("Step 2 of 4: to write “ut”")


def test_step_survives_a_kind_with_fewer_queries(view):
    view.select_option("#kind", "encoder")
    view.keyboard.press("End")
    view.select_option("#kind", "cross")
    expect(view.get_by_role("status")).to_contain_text("Step 4 of 4")
    view.select_option("#kind", "encoder")
    expect(view.locator(".active")).to_have_text("[EOS]")


def test_merging_words_keeps_the_selected_word(second_step):
    second_step.get_by_label("Whole words").check()
    expect(second_step.locator(".active")).to_have_text("Salut")


def test_tapping_a_key_keeps_it_selected(view):
    view.locator("#keys .token").nth(2).tap()
    expect(view.get_by_role("status")).to_have_text("“$5 and $6” is looked at by “<i>toi” 100%.")


@pytest.mark.parametrize(("width", "key"), [(1280, "ArrowRight"), (390, "ArrowDown")])
def test_keyboard_selects_a_key(view, width, key):
    view.set_viewport_size({"width": width, "height": 700})
    expect(view.locator(".columns")).to_have_count(int(width == 390))
    view.focus("#all")
    view.keyboard.press("Tab")
    view.keyboard.press(key)
    expect(view.get_by_role("status")).to_have_text("“</script>” is looked at by “ut” 100%.")


LINE_ENDS_SCRIPT = """() => [...document.querySelectorAll("#lines path")].map((line) => {
  const origin = line.ownerSVGElement.getBoundingClientRect();
  const findTokens = (length, margin) => {
    const point = line.getPointAtLength(length), [x, y] = [point.x + origin.x, point.y + origin.y];
    return [...document.querySelectorAll(".token")].filter((token) => {
      const box = token.getBoundingClientRect();
      return box.left - margin < x && x < box.right + margin && box.top - margin < y && y < box.bottom + margin;
    }).map((token) => token.textContent);
  };
  const total = line.getTotalLength();
  const crossed = Array.from({ length: 49 }, (_, i) => findTokens((total * (i + 1)) / 50, -1)).flat();
  return [...findTokens(0, 1), ...crossed, ...findTokens(total, 1)];
})"""


@pytest.mark.parametrize(("width", "expected_column_layouts"), [(1280, 0), (390, 1)])
def test_each_line_touches_only_its_own_tokens(view, width, expected_column_layouts):
    view.set_viewport_size({"width": width, "height": 700})
    expect(view.locator(".columns")).to_have_count(expected_column_layouts)
    expected_ends = [[query.lstrip("▁"), key.lstrip("▁")] for query, key in zip(TARGET, SOURCE)]
    assert view.evaluate(LINE_ENDS_SCRIPT) == expected_ends


def test_status_and_next_stay_visible_in_a_long_sentence(page):
    tokens, weights = [f"▁word{i}" for i in range(60)], torch.eye(60)[None, None]
    page.set_viewport_size({"width": 390, "height": 700})
    page.set_content(view_attention(AttentionMaps(tokens, tokens, weights, weights, weights, "")).page)
    page.click("#back")
    for selector in ("#next", "#status", ".active"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.9)


def test_file_follows_system_color_scheme(view):
    expect(view.locator("html")).to_have_css("background-color", WHITE)
    view.emulate_media(color_scheme="dark")
    expect(view.locator("html")).to_have_css("background-color", DARK)


def test_narrow_viewport_does_not_overflow(view):
    view.set_viewport_size({"width": 360, "height": 700})
    assert view.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.fixture
def frames(page):
    """Two views embedded in one page, after a step in the first."""
    page.set_content(view_attention(MAPS)._repr_html_() + view_attention(MAPS, "encoder", 0, 1)._repr_html_())
    first, second = (page.locator("iframe").nth(i).content_frame for i in range(2))
    first.locator("#next").click()
    return first, second


def test_embedded_views_have_independent_state(frames):
    first, second = frames
    expect(first.get_by_role("status")).to_contain_text("Step 1 of 4")
    expect(second.locator("#kind")).to_have_value("encoder")
    expect(second.locator(".active")).to_have_count(0)


def test_iframes_resize_to_their_content(page, frames):
    for frame in page.frames[1:]:
        expect(frame.locator("#status")).not_to_be_empty()
        assert frame.evaluate("document.documentElement.scrollHeight == innerHeight")


def test_embedded_view_follows_parent_color_scheme(page, frames):
    expect(frames[1].locator("html")).to_have_css("background-color", WHITE)
    page.evaluate("document.body.style.color = '#eee'")
    expect(frames[1].locator("html")).to_have_css("background-color", DARK)
