"""Generates a PDF with a text layer."""


def place_text(rows, offsets):
    """Returns the operators that draw each row's cells at the horizontal `offsets`."""
    cells = (
        (x, 780 - 15 * index, text) for index, row in enumerate(rows) for x, text in zip(offsets, row, strict=True)
    )
    return " ".join(f"BT /F 11 Tf {x} {y} Td ({text}) Tj ET" for x, y, text in cells)


def build_statement(debit, credit):
    rows = [("Date", "Description", "Debit", "Credit"), ("2 May", "Groceries", "41.20", "")]
    rows += [("3 May", "Salary", "", "1900.00"), ("4 May", "Transfer", debit, credit)]
    return text_pdf("", operators=place_text(rows, (50, 130, 350, 450)))


def text_pdf(*pages, trailer="", operators="", annotations=""):
    font = "<< /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    kids = " ".join(f"{3 + 2 * index} 0 R" for index in range(len(pages)))
    objects = ["<< /Type /Catalog /Pages 2 0 R >>", f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>"]
    for text in pages:
        lines = " ".join(f"({line}) '" for line in text.splitlines())
        drawing = f"BT /F 14 Tf 15 TL 50 780 Td {lines} ET {operators}"
        page = f"/MediaBox [0 0 595 842] /Resources {font} /Contents {len(objects) + 2} 0 R /Annots [{annotations}]"
        objects.append(f"<< /Type /Page /Parent 2 0 R {page} >>")
        objects.append(f"<< /Length {len(drawing)} >> stream\n{drawing}\nendstream")
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj {content} endobj\n"
    end = f"trailer << /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\nstartxref\n{len(body)}\n%%EOF\n"
    return (body + table + end).encode()
