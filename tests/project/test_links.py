"""Links to a section of the manual work on GitHub, on the site and in JupyterLab.

JupyterLab keeps a heading's capitals and punctuation in its id, and GitHub does not. So a heading that is linked to
follows an explicit anchor with GitHub's id.
"""

import re

import pytest
from repository import MARKDOWN_PAGES, NOTEBOOKS, ROOT, read_cell_sources


def make_slug(heading):
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def find_section_links(path):
    """Return the (target path, fragment) of each link in `path` to a section of a Markdown page."""
    text = path.read_text(encoding="utf-8") if path.suffix == ".md" else "\n".join(read_cell_sources(path, "markdown"))
    links = re.findall(r"\]\(([\w./]*)#([^)\s]+)\)", text)
    targets = [((path.parent / name).resolve() if name else path, fragment) for name, fragment in links]
    return [(target, fragment) for target, fragment in targets if target.suffix == ".md"]


SECTION_LINKS = sorted({link for path in [*NOTEBOOKS, *MARKDOWN_PAGES] for link in find_section_links(path)})


def test_section_links_are_found():
    assert (ROOT / "CONTRIBUTING.md", "change-the-architecture") in SECTION_LINKS


@pytest.mark.parametrize(("page", "fragment"), SECTION_LINKS, ids=lambda value: getattr(value, "name", value))
def test_linked_heading_follows_its_anchor(page, fragment):
    anchor = f'<a id="{fragment}"></a>'
    match = re.search(rf"^{anchor}\n\n#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    assert match, f"put {anchor} and a blank line before the heading in {page.name}"
    assert make_slug(match[1]) == fragment
