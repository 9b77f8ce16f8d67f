"""Tests the text that a model gets for attached files, with the system's real converters in the sandbox."""

import json
import re

import anthropic
import openai
import pytest
from harness import KEY, MODEL
from sample_files import build_file_content, build_workbook, convert_markdown
from text_pdf import build_statement, place_text, text_pdf


@pytest.fixture
def read_file(bridge, model):
    """Returns a function that attaches a file, and returns the text of the model's prompt."""
    instance = bridge(MODEL_VISION="no")

    def get_prompt(content):
        instance.send_prompt(build_file_content("Read this.", content))
        return model.requests[-1]["messages"][-1]["content"]

    return get_prompt


def test_statement_keeps_its_empty_cells(read_file):
    assert "| 4 May | Transfer | Debit: 250.00 | |" in read_file(build_statement("250.00", ""))
    assert "| 4 May | Transfer | | Credit: 250.00 |" in read_file(build_statement("", "250.00"))


def test_long_pdf_has_each_page_once_and_keeps_its_tables(read_file):
    table = ["Date            Debit            Credit\nMay                                  250"]
    pages = [f"Text of page {number}." for number in range(1, 31)]
    text = read_file(text_pdf(*pages[:2], *table, *pages[3:24], *table, *pages[25:]))
    assert re.findall(r"\[page (\d+)\]\nText of page \1\.", text) == [str(n) for n in range(1, 31) if n not in (3, 25)]
    assert re.findall(r"\[page (\d+)\]\n\| Date .*\n\| May \| \| Credit: 250", text) == ["3", "25"]


def test_two_columns_are_read_in_order(read_file):
    rows = [(f"and the left column goes on in line {n}", f"while the right one goes on in line {n}") for n in range(5)]
    text = read_file(text_pdf("", operators=place_text(rows, (50, 260))))
    assert "\n".join(left for left, _ in rows) in text
    assert "\n".join(right for _, right in rows) in text


def test_check_boxes_and_comments_are_in_the_text(read_file):
    box = "<< /Subtype /Widget /FT /Btn /AS /{} /Rect [50 {} 60 {}] >>"
    comment = "<< /Subtype /Text /T (Ann) /Contents (Is this right?) /Rect [300 300 320 320] >>"
    annotations = box.format("Off", 779, 789) + box.format("Yes", 764, 774) + comment
    text = read_file(text_pdf("", operators=place_text([("Tea",), ("Coffee",)], (64,)), annotations=annotations))
    assert '[ ] Tea\n[x] Coffee\n[Comment by "Ann": "Is this right?"]' in text


def test_drawn_check_mark_sends_the_page_to_the_vision_model(read_file):
    assert "[an image" not in read_file(text_pdf("Tea", operators="30 760 9 9 re S"))
    assert "[an image" in read_file(text_pdf("Tea", operators="30 764 m 33 760 l 39 769 l S"))


@pytest.mark.parametrize("output_format", ["docx", "odt", "epub", "html"])
def test_office_file_keeps_its_text_and_tables(read_file, output_format):
    text = read_file(convert_markdown("Grüße for $5.\n\n| A | B |\n|---|---|\n| | 7 |\n", output_format))
    assert "Grüße for $5." in text
    assert "| | 7 |" in text


def test_presentation_is_read_or_the_old_pandoc_is_named(read_file):
    try:
        text = read_file(convert_markdown("# Plan\n\nLaunch in May", "pptx"))
    except openai.BadRequestError as error:
        text = str(error)
    assert "Launch in May" in text or "the installed pandoc cannot read pptx" in text


def test_html_cannot_include_a_local_file(read_file, tmp_path):
    (tmp_path / "canary.html").write_text("<p>canary-content</p>")
    text = read_file(f'<html><p>Outer</p><iframe src="{tmp_path}/canary.html"></iframe></html>'.encode())
    assert "Outer" in text
    assert "canary-content" not in text


def test_workbook_has_every_sheet(read_file):
    text = read_file(build_workbook())
    assert "Due,Note,Amount\n2026-03-04,,900\n-------- 2 - Küche\nItem,Price\ntoaster,24.5\nkettle,37" in text
    assert "were not read: charts" in text


@pytest.mark.parametrize(
    ("code", "number", "expected"),
    [
        ("hh:mm:ss", 0.396006944444444, "09:30:15"),
        ("h:mm:ss AM/PM", 0.739930555555556, "17:45:30"),
        ("yyyy-mm-dd hh:mm", 46450.3958333333, "2027-03-04 09:30:00"),
        ("[$-x-sysdate]dddd, mmmm dd, yyyy", 46450, "2027-03-04"),
        ("[h]:mm", 1.25, "30:00:00"),
        ("0.00 &quot;USD&quot;", 900.123456789, "900.123456789"),
    ],
)
def test_number_format_keeps_the_value(read_file, code, number, expected):
    assert f"Amount\n{expected},,900\n" in read_file(build_workbook(code, number))


def test_mail_without_a_charset_is_utf8(read_file):
    text = read_file("\ufeffFrom: a@b.example\nMessage-ID: <1@b.example>\n\nGrüße".encode())
    assert "From: a@b.example\n\nGrüße" in text


def test_sdks_upload_a_file_and_attach_it(bridge, model):
    instance = bridge()
    file = instance.openai.files.create(file=("ü.txt", b"Code 4729"), purpose="user_data")
    assert [listed.filename for listed in instance.openai.files.list()] == ["ü.txt"]
    assert instance.openai.files.content(file.id).content == b"Code 4729"
    content = [{"type": "input_file", "file_id": file.id}]
    instance.openai.responses.create(model=MODEL, input=[{"role": "user", "content": content}])
    assert "Code 4729" in json.dumps(model.requests[-1])

    client = anthropic.Anthropic(base_url=instance.url, api_key=KEY)
    source = {"type": "file", "file_id": client.beta.files.upload(file=("b.txt", b"Code 1234")).id}
    messages = [{"role": "user", "content": [{"type": "document", "source": source}]}]
    client.messages.create(model=MODEL, max_tokens=50, messages=messages)
    assert "Code 1234" in json.dumps(model.requests[-1])
    page = instance.openai.files.list(limit=1, order="asc")
    assert (len(page.data), page.has_more, len(list(page))) == (1, True, 2)
    assert instance.openai.files.delete(file.id).deleted
