"""Generates office files, and the message content that attaches a file."""

import base64
import io
import subprocess
import zipfile

SPREADSHEET = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
PACKAGE = "http://schemas.openxmlformats.org/package/2006"
RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def build_file_content(prompt, content, name="attachment"):
    file = {"filename": name, "file_data": base64.b64encode(content).decode()}
    return [{"type": "file", "file": file}, {"type": "text", "text": prompt}]


def convert_markdown(markdown, output_format):
    command = ["pandoc", "--standalone", "--metadata=title:Sample", "-t", output_format, "-o", "-"]
    return subprocess.run(command, input=markdown.encode(), capture_output=True, check=True).stdout


def build_sheet(rows):
    """A string is text, a number is itself, a tuple is a date's serial number, and None is an empty cell."""

    def format_cell(reference, value):
        if isinstance(value, str):
            return f'<c r="{reference}" t="inlineStr"><is><t>{value}</t></is></c>'
        style, number = ("1", value[0]) if isinstance(value, tuple) else ("0", value)
        return "" if value is None else f'<c r="{reference}" s="{style}"><v>{number}</v></c>'

    data = "".join(
        f'<row r="{n}">{"".join(format_cell(f"{chr(65 + i)}{n}", value) for i, value in enumerate(row))}</row>'
        for n, row in enumerate(rows, 1)
    )
    return f'<worksheet xmlns="{SPREADSHEET}"><sheetData>{data}</sheetData></worksheet>'


def build_workbook(date_format="dd/mm/yyyy", date=46085):
    sheets = {
        "Rent": [("Title",), ("Due", "Note", "Amount"), ((date,), None, 900)],
        "Küche": [("Item", "Price"), ("toaster", 24.5), ("kettle", 37)],
    }
    numbered = list(enumerate(sheets, 1))
    content_type = "application/vnd.openxmlformats-officedocument.spreadsheetml"
    parts = [("workbook", "sheet.main"), ("styles", "styles")]
    parts += [(f"worksheets/sheet{n}", "worksheet") for n, _ in numbered]
    types = "".join(
        f'<Override PartName="/xl/{name}.xml" ContentType="{content_type}.{kind}+xml"/>' for name, kind in parts
    )
    names = "".join(f'<sheet name="{name}" sheetId="{n}" r:id="rId{n}"/>' for n, name in numbered)
    links = "".join(
        f'<Relationship Id="rId{n}" Type="{RELATIONSHIPS}/worksheet" Target="worksheets/sheet{n}.xml"/>'
        for n, _ in numbered
    )
    styles = f'<numFmts><numFmt numFmtId="164" formatCode="{date_format}"/></numFmts>'
    styles += '<cellXfs><xf numFmtId="0"/><xf numFmtId="164"/></cellXfs>'
    entries = {
        "[Content_Types].xml": f'<Types xmlns="{PACKAGE}/content-types">{types}</Types>',
        "xl/workbook.xml": f'<workbook xmlns="{SPREADSHEET}" xmlns:r="{RELATIONSHIPS}">'
        f'<workbookPr date1904="0"/><sheets>{names}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": f'<Relationships xmlns="{PACKAGE}/relationships">{links}</Relationships>',
        "xl/styles.xml": f'<styleSheet xmlns="{SPREADSHEET}">{styles}</styleSheet>',
        "xl/charts/chart1.xml": "<chart/>",
    } | {f"xl/worksheets/sheet{n}.xml": build_sheet(sheets[name]) for n, name in numbered}
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return file.getvalue()
