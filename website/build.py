"""Build the course and the manual into _docs/, from the outputs stored in the notebooks. No cell is run.

nbdev preprocesses each notebook and Quarto renders it. The site has the repository's layout, so a relative link that
works in JupyterLab and on GitHub works here too.
"""

import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from fastcore.nbio import read_nb, write_nb  # type: ignore[import-untyped]
from nbdev.frontmatter import FrontmatterProc  # type: ignore[import-untyped]
from nbdev.process import NBProcessor, Processor  # type: ignore[import-untyped]
from nbdev.processors import hide_, strip_ansi  # type: ignore[import-untyped]

WEBSITE_DIRECTORY = Path(__file__).resolve().parent
TOUR, README = Path("nbs/index.ipynb"), Path("README.md")


def find_files(root: Path, *patterns: str) -> list[Path]:
    """Return the sorted paths, relative to `root`, that match any of the glob `patterns`."""
    return sorted(path.relative_to(root) for pattern in patterns for path in root.glob(pattern))


def find_pages(root: Path) -> list[Path]:
    """Return the Markdown files and notebooks to publish, skipping hidden files and Jupyter's unnamed ones."""
    candidates = find_files(root, "*.md", "docs/*.md", "nbs/**/*.ipynb")
    return [page for page in candidates if not re.search(r"(^|/)(\.|untitled\d*\.)|-Copy\d", page.as_posix(), re.I)]


def read_markdown(path: Path) -> str:
    """Return the text of a Markdown file, or of a notebook's Markdown cells."""
    if path.suffix == ".md":
        return path.read_text(encoding="utf-8")
    return "\n\n".join(cell.source for cell in read_nb(path).cells if cell.cell_type == "markdown")


def build_chapter_sections(root: Path, chapters: list[Path]) -> list[dict[str, Any]]:
    """Group `chapters` as the tour's lists do: a label for each `##` heading, and a section for each `###` heading.

    The core path thus comes first, and each page's "next" link follows it. Unlisted chapters join the last section.
    """
    remaining = {chapter.name: chapter for chapter in chapters}

    def pop_entry(filename: str) -> dict[str, str]:
        chapter = remaining.pop(filename)
        title = read_markdown(root / chapter).splitlines()[0].removeprefix("# ")
        return {"href": chapter.as_posix(), "text": f"[{int(filename.split('_')[0])}]{{.number}} {title}"}

    entries: list[dict[str, Any]] = []
    label = None
    for level, heading, body in re.findall(r"^(###?) ([^\n]+)(.*?)(?=^#|\Z)", read_markdown(root / TOUR), re.M | re.S):
        if level == "##":
            label = heading
        elif contents := [pop_entry(name) for name in re.findall(r"\]\((\d[^)]+)\)", body) if name in remaining]:
            entries += [{"text": label}] if label else []
            name = heading.removeprefix("Optional: ")
            entries.append({"section": name[0].upper() + name[1:], "contents": contents})
            label = None
    entries[-1]["contents"] += map(pop_entry, list(remaining))
    return entries


def build_sidebar(root: Path) -> list[Any]:
    """List every page once: chapters in the tour's order, the manual in the README's order, then the rest."""
    chapters = [page for page in find_pages(root) if page.match("nbs/[0-9]*.ipynb")]
    other_pages = [page for page in find_pages(root) if page not in (TOUR, README, *chapters)]
    markdown_pages = [page.as_posix() for page in other_pages if page.suffix == ".md"]
    readme_links = re.findall(r"^\| \[.+?\]\((.+?)\)", read_markdown(root / README), re.MULTILINE)
    manual_pages = [page for page in dict.fromkeys(readme_links + markdown_pages) if page in markdown_pages]
    notebooks = [page for page in other_pages if page.suffix == ".ipynb"]
    package_sections = [
        {"section": package, "contents": [page.as_posix() for page in pages]}
        for package, pages in groupby(notebooks, lambda page: page.parent.name)
    ]
    reference_sections = [
        {"section": "Manual", "contents": [{"href": README.name, "text": "Install and use"}, *manual_pages]},
        {"section": "Support notebooks", "contents": package_sections},
    ]
    return [
        {"href": TOUR.as_posix(), "text": "The tour"},
        *build_chapter_sections(root, chapters),
        "---",
        {"section": "To look up", "contents": reference_sections},
    ]


class ExportedCellProcessor(Processor):
    """Show `exports` cells under their module's path, and fold `export` cells. nbdev calls `_<directive>_`."""

    def _default_exp_(self, cell: Any, module: str) -> None:
        self.module_path = f"{module.replace('.', '/')}.py"
        hide_(cell)

    def _export_(self, cell: Any) -> None:
        cell.source = f'#| code-fold: true\n#| code-summary: "`#| export` to {self.module_path}"\n{cell.source}'

    def _exports_(self, cell: Any) -> None:
        cell.source = f'#| filename: "#| exports to {self.module_path}"\n{cell.source}'


def inline_html(cell: Any) -> None:
    """Convert HTML outputs to raw blocks. Otherwise Quarto treats them as widgets, and loads jQuery from a CDN."""
    for output in cell.get("outputs", []):
        if "text/html" in output.get("data", {}):
            output["data"] = {"text/markdown": f"`````{{=html}}\n{''.join(output['data']['text/html'])}\n`````"}


def convert_markdown(text: str) -> str:
    """Return a Markdown page for Quarto: its title as front matter, and image descriptions as alt text."""
    text = re.sub(r"\A# (.+)", lambda title: f"---\ntitle: {json.dumps(title[1])}\n---", text)
    text = re.sub(r'^<a id="[^"]+"></a>\n', "", text, flags=re.M)  # for JupyterLab; Pandoc makes the same ids
    return re.sub(r'!\[([^]"]+)\](\([^)]+\))', r'![]\2{fig-alt="\1"}', text)


def stage_project(root: Path, project_directory: Path) -> None:
    """Write a Quarto project for the repository at `root` into `project_directory`."""
    shutil.copytree(WEBSITE_DIRECTORY, project_directory, ignore=shutil.ignore_patterns("*.py", "__pycache__"))
    pages = find_pages(root)
    for page in pages:
        source, destination = root / page, project_directory / page
        destination.parent.mkdir(parents=True, exist_ok=True)
        if page.suffix == ".md":
            destination.write_text(convert_markdown(read_markdown(source)), encoding="utf-8")
        else:
            processors = [FrontmatterProc, ExportedCellProcessor, hide_, strip_ansi, inline_html]
            write_nb(NBProcessor(source, processors, rm_directives="quarto", process=True).nb, destination)
    contents = {
        "project": {"render": [page.as_posix() for page in pages]},
        "website": {"sidebar": {"contents": build_sidebar(root)}},
    }
    (project_directory / "contents.yml").write_text(json.dumps(contents, indent=2), encoding="utf-8")  # JSON is YAML


def copy_linked_files(root: Path, site_directory: Path) -> None:
    """Copy the images and other repository files that a page links to into `site_directory`."""
    sources = {root / page for page in find_pages(root)}
    for source in sources:
        for link in re.findall(r"\]\(([^)#\s]+)", read_markdown(source)):
            target = (source.parent / link).resolve()
            if target.is_relative_to(root) and target.is_file() and target not in sources:
                destination = site_directory / target.relative_to(root)
                destination.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(target, destination)


class ParsedPage(HTMLParser):
    """The anchors, hyperlinks and resource URLs of a rendered page."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.anchors = {""}
        self.links: set[str] = set()
        self.resources: set[str] = set()
        self.images_without_alt: list[str] = []
        self.has_raw_tex = False
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value for name, value in attrs if value}
        self.anchors.add(attributes.get("id", ""))
        if url := attributes.get("href") or attributes.get("src"):
            (self.links if tag == "a" else self.resources).add(url)
        if tag == "img" and "alt" not in attributes:
            self.images_without_alt.append(url or "")
        self.has_raw_tex |= "math" in attributes.get("class", "").split()  # Pandoc could not convert it to MathML


def find_site_errors(site_directory: Path) -> list[str]:
    """Return a message for each broken link or anchor, external resource, missing alt text and unrendered TeX."""
    pages = {path: ParsedPage(path) for path in sorted(site_directory.rglob("*.html"))}
    errors = []
    for path, page in pages.items():
        name = path.relative_to(site_directory).as_posix()
        for url in sorted(page.links | page.resources):
            url_parts = urlsplit(url)
            target = (path.parent / unquote(url_parts.path)).resolve() if url_parts.path else path
            target = target / "index.html" if target.is_dir() else target
            if url_parts.netloc and url in page.resources:
                errors.append(f"{name}: loads {url} from another host")
            elif url_parts.scheme or url_parts.netloc:
                continue
            elif not (target.is_relative_to(site_directory) and target.is_file()):
                errors.append(f"{name}: broken link {url}")
            elif target in pages and unquote(url_parts.fragment) not in pages[target].anchors:
                errors.append(f"{name}: broken anchor {url}")
        errors += [f"{name}: image {url} has no alt text" for url in page.images_without_alt]
        if page.has_raw_tex:
            errors.append(f"{name}: an equation could not be typeset")
    return errors


def build_site(root: Path) -> None:
    """Render the site into `root/_docs`, and exit with the list of its errors if there are any."""
    project_directory, site_directory = root / "_proc", root / "_docs"
    for directory in (project_directory, site_directory):
        shutil.rmtree(directory, ignore_errors=True)
    stage_project(root, project_directory)
    if status := subprocess.run(["quarto", "render", "--no-execute"], cwd=project_directory).returncode:
        sys.exit(f"quarto render exited with status {status}")
    (project_directory / "_site").rename(site_directory)
    shutil.copy(WEBSITE_DIRECTORY / "index.html", site_directory)
    copy_linked_files(root, site_directory)
    if errors := find_site_errors(site_directory):
        sys.exit("\n".join(errors))


if __name__ == "__main__":
    build_site(WEBSITE_DIRECTORY.parent)
