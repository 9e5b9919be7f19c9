"""`evaluate --output` saves the translations, and only to a new file."""

import json

import pytest
from tiny import read_files, write_tsv

from annotated_transformer.inference.scores import score

ROWS = [("I am very cold today.", "J'ai très froid aujourd'hui."), ("Where is the station?", "Où est la gare ?")]


def test_output_holds_the_scored_translations(tmp_path, run_cli):
    data, output = write_tsv(tmp_path / "test.tsv", ROWS), tmp_path / "translations.fr"
    _, stdout, _ = run_cli("evaluate", "--data", data, "--json", "--output", output)
    translations = output.read_text(encoding="utf-8").splitlines()
    assert score(translations, [target for _, target in ROWS])._asdict() == json.loads(stdout)


@pytest.mark.parametrize("name", ["test.tsv", "notes.txt", "dangling_link", "missing/translations.fr", "."])
def test_output_must_be_a_new_file(tmp_path, run_cli, name):
    data = write_tsv(tmp_path / "test.tsv", ROWS)
    (tmp_path / "notes.txt").write_text("notes")
    (tmp_path / "dangling_link").symlink_to(tmp_path / "absent")
    expected_files = read_files(tmp_path)
    status, stdout, stderr = run_cli("evaluate", "--data", data, "--output", tmp_path / name)
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert "--output must be a new file" in stderr
    assert read_files(tmp_path) == expected_files
