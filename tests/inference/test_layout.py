"""Layout never reaches the model, and comes back unchanged."""

import pytest

from annotated_transformer.inference.layout import fill_layout, list_sentences, split_text


@pytest.mark.parametrize(
    "template",
    [
        "\t  {}",
        "- {}\n  * {}\n•{}",
        "12. {}\n3) {}\n(a) {}",
        "> - [x] {}",
        "## {}\n====\n\n* * *\n...\n```python",
        "{}\n    total = add(a, b);",
        "| {} | {} |\n|---|:-:|",
        '<p class="a">{}</p><p><b>{}</b></p>',
        "**{}** {}  ",
        "{} https://example.org/a?b=1.c\n1,000 + 5",
    ],
)
def test_only_sentences_are_replaced(template):
    count = template.count("{}")
    layout = split_text(template.format(*["It is late."] * count), "en")
    assert list_sentences(layout) == ["It is late."] * count
    assert fill_layout(layout, iter(["Il est tard."] * count)) == template.format(*["Il est tard."] * count)


def test_sentence_does_not_end_inside_literal():
    assert list_sentences(split_text("Type `Go. Now!` here. Stop.", "en")) == ["Type `Go. Now!` here.", "Stop."]


@pytest.mark.parametrize("language", ["de", "deu", "de-DE", "DE"])
def test_language_code_is_normalized(language):
    assert list_sentences(split_text("Am 3. Mai kam der Arzt.", language)) == ["Am 3. Mai kam der Arzt."]


def test_thai_paragraph_has_three_sentences():
    assert len(list_sentences(split_text("ครูเห็นหนังสือ หมอต้องการปลา ชาวนาเห็นแม่น้ำ", "th"))) == 3


def test_chinese_sentences_are_joined_without_space():
    assert fill_layout(split_text("Hi. Bye.", "en"), iter(["你好。", "再见。"])) == "你好。再见。"
