"""docs/paper.md refers to code that exists, in the chapter that defines it."""

import re
from pkgutil import resolve_name
from typing import NamedTuple

import pytest
from repository import PACKAGE_NAME, ROOT, read_cell_sources, read_text


class Row(NamedTuple):
    reference: str
    chapter_label: str
    chapter_link: str
    code: str


PAGE_TEXT = read_text("docs/paper.md")
ROWS = list(map(Row._make, re.findall(r"^\| (.+?) \| .+? \| \[(.+?)\]\((.+?)\) \|(.*)\|$", PAGE_TEXT, re.MULTILINE)))


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.reference)
def test_chapter_label_matches_link(row):
    chapter = ROOT / "docs" / row.chapter_link
    assert chapter.is_file()
    assert chapter.stem == "index" or int(row.chapter_label) == int(chapter.name[:2])


@pytest.mark.parametrize("row", [row for row in ROWS if "`" in row.code], ids=lambda row: row.reference)
def test_names_are_defined_in_linked_chapter(row):
    names = re.findall(r"`(.+?)`", row.code)
    subpackage, module, names[0] = names[0].split(".", 2)  # later names share the first name's module
    source = "\n".join(read_cell_sources(ROOT / "docs" / row.chapter_link))
    assert f"#| default_exp {subpackage}.{module}\n" in source
    for name in names:
        assert resolve_name(f"{PACKAGE_NAME}.{subpackage}.{module}:{name}")
        definition_pattern = rf"^(def |class )?{name.split('.')[0]}(\(|\[|:| =)"
        assert re.search(definition_pattern, source, re.MULTILINE), f"{name} is imported, not defined"


def test_every_table_row_is_parsed():
    assert len(ROWS) == len(re.findall(r"^\| (?!In the paper)", PAGE_TEXT, re.MULTILINE))


def test_every_section_and_equation_is_mapped():
    references = {reference.strip("*") for row in ROWS for reference in row.reference.split(", ")}
    expected_sections = "1 2 3 3.1 3.2 3.2.1 3.2.2 3.2.3 3.3 3.4 3.5 4 5 5.1 5.2 5.3 5.4 6.1 6.2 7"
    assert references >= {*expected_sections.split(), "equation 1", "equation 2", "equation 3"}
