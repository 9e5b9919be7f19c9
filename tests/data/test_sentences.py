import pytest
from hypothesis import given
from hypothesis import strategies as st

from annotated_transformer.data.sentences import join_sentences, split_sentences


@pytest.mark.parametrize(
    ("language", "separator", "expected_sentences"),
    [
        ("en", " ", ['He said, "I am tired.', "I want to sleep.", 'Please go home."']),
        ("en", " ", ["She said, “Stop.", "Wait here.”", "Then she left."]),
        ("en", " ", ["He said, 'I don't know.", "Ask Tom.'", "It's the boys' dog."]),
        ("en", " ", ['"Are you well?" she asked.', '"Yes, I am."']),
        ("en", " ", ["(It rained.", "We stayed in.)", "Mr. Smith came (at last!) to see us."]),
        ("en", " ", ["See https://example.org/a?b=1.", "It costs 3.50 (approx. 4 euros)."]),
        ("fr", " ", ["Il a dit : « Oui.", "Je viens. »", "« Quand ? » dit-elle."]),
        ("de", " ", ["Er sagte: „Gut.", "Sehr gut.“", "»Dann geh!«"]),
        ("hi", " ", ["लड़का किताब देखता है।", "राजा किताब चाहता है।"]),
        ("fa", " ", ["معلم کتاب را می‌بیند.", "خوبی؟", "بله."]),
        ("th", " ", ["ครูเห็นหนังสือ", "หมอต้องการปลา", "ชาวนาเห็นแม่น้ำ"]),
        ("th", " ", ["ครูมีหนังสือ 3 เล่มอยู่บนโต๊ะ", "พวกเขาเดินช้าๆ ไปที่โรงเรียน"]),
        ("lo", " ", ["ຄູເຫັນປຶ້ມ", "ຄູຢາກໄດ້ປຶ້ມ"]),
        ("km", " ", ["ខ្ញុំឃើញសៀវភៅ។", "គាត់ចង់បានត្រី។"]),
        ("bo", " ", ["ང་དགེ་རྒན་ཡིན།", "ཁོང་སྨན་པ་རེད།"]),
        ("zh", "", ["他说：“你好。", "我很好。”", "然后走了。", "“再见！”"]),
        ("ja", "", ["「はい。", "そうです。」と言った。", "「いいえ。」"]),
    ],
)
def test_split_sentences_finds_each_sentence(language, separator, expected_sentences):
    assert split_sentences(separator.join(expected_sentences), language) == expected_sentences


@pytest.mark.parametrize("language", ["de", "DE", "deu", "de-DE", "deu_Latn"])
def test_split_sentences_normalizes_language_code(language):
    assert split_sentences("Am 3. Mai kam der Arzt.", language) == ["Am 3. Mai kam der Arzt."]


@pytest.mark.parametrize("line", ["", "  "])
def test_blank_line_has_no_sentences(line):
    assert split_sentences(line, "en") == []


@given(st.text("Aa1 .?!\"'“”«»()。好ก\t\u00a0…\u2028\r") | st.text(), st.sampled_from(["en", "de", "zh", "th"]))
def test_split_sentences_keeps_every_non_space_character(line, language):
    assert "".join("".join(split_sentences(line, language)).split()) == "".join(line.split())


def test_split_sentences_handles_many_unclosed_quotations():
    assert split_sentences('"Go on. ' * 20_000, "en") == ['"Go on.'] * 20_000


@pytest.mark.parametrize(
    ("sentences", "expected_text"),
    [
        (["老师看见了书。", "医生想要鱼。"], "老师看见了书。医生想要鱼。"),
        (["他说：“好！”", "我走了。"], "他说：“好！”我走了。"),
        (["ครูเห็นหนังสือ", "หมอต้องการปลา"], "ครูเห็นหนังสือ หมอต้องการปลา"),
        (["안녕하세요.", "감사합니다."], "안녕하세요. 감사합니다."),
        (["Merci.", "À demain."], "Merci. À demain."),
        ([], ""),
    ],
)
def test_join_sentences_follows_script(sentences, expected_text):
    assert join_sentences(sentences) == expected_text
