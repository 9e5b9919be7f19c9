"""The core path that the tour lists is short, complete and linked in order, and every figure has alt text."""

import re
from itertools import pairwise

import pytest
from repository import ROOT, read_cell_sources, read_cells

TOUR = ROOT / "nbs/index.ipynb"
CHAPTERS = sorted(ROOT.glob("nbs/[0-9]*.ipynb"))
SKIP_INSTRUCTION_PATTERN = re.compile(
    r"\b(?:you (?:can|may|could)|safe to|free to) (?:safely )?(?:skip|skim)\b"
    r"|(?:^|[.:;,?] )(?:skip|skim) (?:this|these|it|them|the|to|ahead|over)\b"
    r"|\bfirst reading\b",
    re.IGNORECASE,
)


def read_markdown(path):
    return "\n\n".join(read_cell_sources(path, "markdown"))


def read_tour_section(heading):
    return re.search(rf"^## {heading}\n(.*?)^## ", read_markdown(TOUR), re.MULTILINE | re.DOTALL)[1]


def find_linked_chapters(markdown):
    return [TOUR.with_name(filename) for filename in re.findall(r"\]\((\d\w+\.ipynb)", markdown)]


def count_words(markdown):
    """Count whitespace-separated tokens that contain a letter or digit, folded hints and solutions included."""
    return sum(any(map(str.isalnum, token)) for token in markdown.split())


def get_stem(path):
    return path.stem


CORE_SECTION = read_tour_section("The core path")
CORE_CHAPTERS = find_linked_chapters(CORE_SECTION)
CORE_ROWS = re.findall(r"^\| (\d+) \| \[.+?\]\(.+?\) \| ([\d.]+) \| \w.+ \|$", CORE_SECTION, re.MULTILINE)


def test_tour_lists_each_chapter_once_as_core_or_optional():
    assert sorted(CORE_CHAPTERS + find_linked_chapters(read_tour_section("Optional reading"))) == CHAPTERS


def test_each_core_chapter_has_its_number_hours_and_objective():
    assert [int(number) for number, _ in CORE_ROWS] == sorted(int(path.name[:2]) for path in CORE_CHAPTERS)


def test_total_hours_equal_the_sum_of_chapter_hours():
    assert float(re.search(r"([\d.]+) hours", CORE_SECTION)[1]) == sum(float(hours) for _, hours in CORE_ROWS)


def test_core_path_word_count_is_within_budget():
    word_counts = {path.stem: count_words(read_markdown(path)) for path in [TOUR, *CORE_CHAPTERS]}
    assert 24_000 <= sum(word_counts.values()) <= 31_500, word_counts


@pytest.mark.parametrize(("chapter", "expected_next"), list(pairwise([TOUR, *CORE_CHAPTERS])), ids=get_stem)
def test_last_chapter_link_leads_to_next_core_chapter(chapter, expected_next):
    assert find_linked_chapters(read_markdown(chapter))[-1] == expected_next


@pytest.mark.parametrize(
    ("sentence", "expected_match"),
    [
        ("You can skip this section.", True),
        ("It is plumbing, so you may safely skim it.", True),
        ("If you are in a hurry, skip to the exercises.", True),
        ("Ignore the mask on a first reading.", True),
        ("A resumed run skips the batches that it has seen.", False),
        ("A residual connection is also called a skip connection.", False),
    ],
)
def test_skip_instruction_pattern(sentence, expected_match):
    assert bool(SKIP_INSTRUCTION_PATTERN.search(sentence)) == expected_match


@pytest.mark.parametrize("chapter", [TOUR, *CORE_CHAPTERS], ids=get_stem)
def test_core_chapter_has_no_skip_instruction(chapter):
    paragraphs = [" ".join(paragraph.split()) for paragraph in read_markdown(chapter).split("\n\n")]
    assert list(filter(SKIP_INSTRUCTION_PATTERN.search, paragraphs)) == []


@pytest.mark.parametrize("chapter", [TOUR, *CHAPTERS], ids=get_stem)
def test_every_figure_has_alt_text(chapter):
    figure_sources = {
        cell["id"]: "".join(cell["source"])
        for cell in read_cells(chapter, "code")
        if any(mime_type.startswith("image/") for output in cell["outputs"] for mime_type in output.get("data", {}))
    }
    alt_text_pattern = re.compile(r'^#\| fig-alt: ".+"$', re.MULTILINE)
    assert [cell_id for cell_id, source in figure_sources.items() if not alt_text_pattern.search(source)] == []
