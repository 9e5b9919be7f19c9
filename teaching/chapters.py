"""Locate the course's chapters."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def find_chapter(number: int) -> Path:
    """The notebook of chapter `number`. A reader's copy of it has a longer name, and is ignored."""
    return min(ROOT.glob(f"nbs/{number:02}_*.ipynb"), key=lambda path: len(path.name))
