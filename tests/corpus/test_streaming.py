"""Lines from standard input."""

from io import BytesIO
from itertools import chain

import pytest

from annotated_transformer.corpus.streaming import iterate_line_batches
from annotated_transformer.errors import UserError

LINES = ["Un café.", "", "Et\u2028voilà 🙂"]


class ChunkedStream(BytesIO):
    def read1(self, size):
        return self.read(3)


@pytest.mark.parametrize("stream_type", [BytesIO, ChunkedStream])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_lines_are_kept(stream_type, encoding, line_end):
    stream = stream_type("".join(line + line_end for line in LINES).encode(encoding))
    assert list(chain.from_iterable(iterate_line_batches(stream))) == LINES


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["Hello.\nGoodbye.\n", "Привет\nПока\n", "Hello."])
def test_wide_encoding_without_utf16_mark_is_rejected_before_any_line(encoding, text):
    with pytest.raises(UserError, match="line 1 of the input has a NUL.*UTF-16"):
        next(iterate_line_batches(BytesIO(text.encode(encoding))))


@pytest.mark.parametrize(
    "content",
    [b"a\nb\n\xe9t\xe9\nc\n", b"a\rb\rc\0\r", b"a\nb\n" + b"c" * 100_001 + b"\nd\n", "a\nb\nc".encode("utf-16")[:-1]],
    ids=["code page", "NUL", "too long", "truncated"],
)
def test_lines_before_invalid_line_are_yielded_first(content):
    batches = iterate_line_batches(BytesIO(content))
    assert next(batches) == ["a", "b"]
    with pytest.raises(UserError, match="line 3 of the input"):
        next(batches)
