"""Sample pairs, and serializers that write rows the way common programs do."""

import csv
import gzip
import io
from xml.sax.saxutils import escape

import pytest

from annotated_transformer.errors import UserError
from annotated_transformer.support.sources import read_pairs

PAIRS = [
    ("The black cat sleeps.", "Le chat noir dort."),
    ("Yes, it is cold today.", "Oui, il fait froid aujourd’hui."),
    ('"No," he said to me.', "« Non », m'a-t-il dit."),
    ("My sister has 3 keys.", "Ma sœur a 3 clés."),
    ("We like tea; they don't.", "Nous aimons le thé ; pas eux."),
]
REVERSED_PAIRS = [(fr, en) for en, fr in PAIRS]


def format_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def format_csv(rows, separator=",", **options):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, **options).writerows(rows)
    return buffer.getvalue()


def format_xlsx(*sheets):
    book, buffer = pytest.importorskip("openpyxl").Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def format_tmx(rows, tags=("en", "fr")):
    units = (
        "".join(f'<tuv xml:lang="{tag}"><seg>{escape(text)}</seg></tuv>' for tag, text in zip(tags, row))
        for row in rows
    )
    return '<tmx version="1.4"><header/><body>\n' + "".join(f"<tu>{unit}</tu>\n" for unit in units) + "</body></tmx>\n"


FORMATS = {
    "plain.tsv": format_tsv,
    "notepad.txt": lambda rows: format_tsv(rows).replace("\n", "\r\n").encode("utf-8-sig"),
    "mac.txt": lambda rows: format_tsv(rows).replace("\n", "\r"),
    "big-endian.txt": lambda rows: ("\ufeff" + format_tsv(rows)).encode("utf-16-be"),
    "excel.txt": lambda rows: format_csv(rows, "\t").encode("utf-16"),
    "all-quoted.tsv": lambda rows: format_csv(rows, "\t", quoting=csv.QUOTE_ALL),
    "plain.csv": format_csv,
    "FRENCH-EXCEL.CSV": lambda rows: ("sep=;\r\n" + format_csv(rows, ";")).encode("cp1252"),
    "compressed.csv.gz": lambda rows: gzip.compress(format_csv(rows).encode()),
    "book.xlsx": format_xlsx,
}


def write_file(path, content):
    """Write `content` to `path`, gzipping text if the suffix is `.gz`, and return `path`."""
    if isinstance(content, str):
        content = gzip.compress(content.encode()) if path.suffix == ".gz" else content.encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def make_numbered_pairs(pair_count):
    return [(f"The cat sees {index} mice.", f"Le chat voit {index} souris.") for index in range(pair_count)]


def read_tuples(source, **options):
    pairs = read_pairs(source, **options)
    return list(zip(pairs.sources, pairs.targets))


def assert_read_error(path, content, expected_message):
    """Assert that reading `content` from `path` raises a one-line error with the file name and `expected_message`."""
    with pytest.raises(UserError, match=f"{path.name}.*({expected_message})") as error:
        read_pairs(write_file(path, content))
    assert "\n" not in str(error.value)
