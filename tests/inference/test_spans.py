"""Which parts of a sentence are protected."""

import pytest

from annotated_transformer.inference.spans import find_spans

SPANS = {
    "number": "5 -5 −0.05 +3 .5 1,234,567.89 2:30 14h30 2024-03-15 1.2.3 6.02e23 -$300 ۱۲۳ १२",
    "literal": """https://example.org/a_(b)?c=1&d=%20#e www.example.org example.org/page https://example.org/wiki/中文
        a.b+c@example.co.uk o'neil@example.org josé@example.org mailto:a@example.org src/main.py /usr/bin C:\\Users\\ann
        %s %1$s %(name)s %.2f %PATH% {0} {} {{user.name}} ${HOME} $HOME @ann #news &amp; `x=1` user_id __init__
        --help 3f9a2c7e-11aa <b>%s</b>""",
    "markup": "<b> </a> <br/> <!--note-->",
}


def list_spans(text):
    return [(text[span.start : span.end], span.kind) for span in find_spans(text)]


@pytest.mark.parametrize(("span", "kind"), [(span, kind) for kind, spans in SPANS.items() for span in spans.split()])
def test_span_is_found_without_surrounding_text(span, kind):
    for template in ("See {}.", "See {}, then go", "(see {})", "请看：{}。"):
        if not (template.startswith("请") and span[0] in "/C-" and kind == "literal"):  # a path follows a space
            assert list_spans(template.format(span)) == [(span, kind)]


@pytest.mark.parametrize("text", ["See e.g. the U.S.A. and/or me.", "A well-known fact -- or not.", "R&D, a < b > c"])
def test_prose_has_no_spans(text):
    assert list_spans(text) == []


@pytest.mark.parametrize(("text", "expected_number"), [("COVID-19", "19"), ("是-5度", "-5"), ("a - 5", "5")])
def test_hyphen_is_a_sign_only_at_word_start(text, expected_number):
    assert list_spans(text) == [(expected_number, "number")]
