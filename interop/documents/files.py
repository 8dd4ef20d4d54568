"""Files as real programs save them, each with a phrase in one place."""

import zipfile
from pathlib import Path

import docx
import openpyxl
from openpyxl.comments import Comment

from lab.deployment import chromium_command
from lab.processes import Workspace
from lab.report import require

FILLER = "The quarter went much as planned, and the next is expected to do so too."

FLAT = """<?xml version="1.0" encoding="UTF-8"?>
<office:document xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
 xmlns:text="urn:oasis:names:tc:opendocument:xmlns:text:1.0"
 xmlns:draw="urn:oasis:names:tc:opendocument:xmlns:drawing:1.0"
 xmlns:presentation="urn:oasis:names:tc:opendocument:xmlns:presentation:1.0"
 xmlns:svg="urn:oasis:names:tc:opendocument:xmlns:svg-compatible:1.0"
 office:version="1.2" office:mimetype="application/vnd.oasis.opendocument.{kind}">
<office:body><office:{kind}>{body}</office:{kind}></office:body></office:document>
"""
FOOTNOTE = (
    '<text:p>{filler}<text:note text:note-class="footnote"><text:note-citation>1'
    "</text:note-citation><text:note-body><text:p>{phrase}</text:p></text:note-body></text:note>"
    "</text:p>"
)
SLIDE_NOTE = (
    '<draw:page><presentation:notes><draw:frame presentation:class="notes" svg:width="15cm" '
    'svg:height="9cm"><draw:text-box><text:p>{phrase}</text:p></draw:text-box></draw:frame>'
    "</presentation:notes></draw:page>"
)

# What LibreOffice makes, from the file of each name.
CONVERTED = {
    "odt": ["footer.docx", "footnote.fodt"],
    "docx": ["footnote.fodt"],
    "doc": ["runs.docx"],
    "pdf": ["footer.docx", "cell.xlsx"],
    "ods": ["cell.xlsx", "comment.xlsx"],
    "xlsx": ["cell.xlsx"],
    "pptx": ["slide.fodp"],
    "odp": ["slide.fodp"],
}


def write_with_python(folder: Path, phrase: str) -> None:
    document = docx.Document()
    paragraph = document.add_paragraph(f"{FILLER} ")
    for nth in range(0, len(phrase), 5):
        paragraph.add_run(phrase[nth : nth + 5]).bold = nth % 2 == 0
    document.save(str(folder / "runs.docx"))
    document = docx.Document()
    document.add_paragraph(FILLER)
    document.sections[0].footer.paragraphs[0].text = phrase
    document.save(str(folder / "footer.docx"))
    for name in ("cell", "comment"):
        book = openpyxl.Workbook()
        sheet = book.worksheets[0]
        sheet["A1"], sheet["A3"] = 12.5, phrase if name == "cell" else FILLER
        if name == "comment":
            sheet["A3"].comment = Comment(phrase, "")
        book.save(folder / f"{name}.xlsx")


def make(workspace: Workspace, name: str, phrase: str, is_short: bool) -> list[Path]:
    folder = workspace.folder / name
    folder.mkdir()
    write_with_python(folder, phrase)
    for file, kind, body in (
        ("footnote.fodt", "text", FOOTNOTE),
        ("slide.fodp", "presentation", SLIDE_NOTE),
    ):
        filled = body.format(filler=FILLER, phrase=phrase)
        (folder / file).write_text(FLAT.format(kind=kind, body=filled))
    for kind in ["odt", "pdf"] if is_short else CONVERTED:
        sources = [folder / source for source in CONVERTED[kind]]
        output = ["--outdir", str(folder / "libreoffice")]
        workspace.run("soffice", "--headless", "--convert-to", kind, *output, *sources)
    page = folder / "page.html"
    page.write_text(f"<p align=justify>{FILLER * 9} <i>{phrase[:3]}</i>{phrase[3:]} {FILLER}")
    printed = f"--print-to-pdf={folder / 'chromium.pdf'}"
    workspace.run(*chromium_command(workspace), printed, page.as_uri())
    (folder / "utf16.txt").write_text(f"{FILLER}\r\n{phrase}", encoding="utf-16")
    (folder / "last-line.txt").write_text(f"{FILLER}\n" * (9_000 if is_short else 74_000) + phrase)
    workspace.run("zip", "-j", folder / "nested.zip", folder / "footer.docx")
    require_compressed(folder / "nested.zip", phrase)
    made = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    return [path for path in made if path.suffix not in (".fodt", ".fodp", ".html")]


def require_compressed(path: Path, phrase: str) -> None:
    """Or a rule on the raw bytes would find the phrase, and nothing would be shown."""
    require(zipfile.is_zipfile(path) and phrase.encode() not in path.read_bytes(), path)
