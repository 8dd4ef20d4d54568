"""Extraction beside `unzip -p` and `pdftotext`, on small and large files of each format."""

import base64
import gzip
import itertools
import random
import statistics
import subprocess
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from lab.processes import Workspace
from lab.report import Report, require

MAX_RATIO, MAX_MEGABYTES = 2, 200
END = "The very last words"

OFFICE = "http://schemas.openxmlformats.org/main"
OPEN_DOCUMENT = "urn:oasis:names:tc:opendocument:xmlns:office:1.0"
# For each format, its part's name and namespace, and the markup around a line.
MARKUP = {
    "docx": (
        "word/document.xml",
        OFFICE,
        '<w:p><w:r><w:rPr><w:sz w:val="22"/></w:rPr><w:t>{}</w:t></w:r></w:p>',
    ),
    "xlsx": (
        "xl/sheet1.xml",
        OFFICE,
        '<row><c r="A1" s="1"><v>1250.75</v></c><c t="inlineStr"><is><t>{}</t></is></c></row>',
    ),
    "pptx": ("ppt/slide1.xml", OFFICE, '<a:p><a:r><a:rPr lang="en-US"/><a:t>{}</a:t></a:r></a:p>'),
    "odt": ("content.xml", OPEN_DOCUMENT, '<text:p text:style-name="P1">{}</text:p>'),
    "zip": ("notes.txt", "", "{}\n"),
}


def pages() -> Iterator[list[str]]:
    """Pages of 50 lines, in made-up words that compress about as English does."""
    chance = random.Random(1)
    words = [
        "".join(chance.choices("etaoinshrdlucmfwyp", k=chance.randint(2, 10)))
        for _ in range(20_000)
    ]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    lines = [" ".join(chance.choices(words, cum_weights=weights, k=12)) for _ in range(50_000)]
    while True:
        yield chance.choices(lines, k=50)


def write_zip(path: Path, size: int) -> None:
    name, namespace, line = MARKUP[path.suffix[1:]]
    with (
        path.open("wb") as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive,
        archive.open(name, "w") as part,
    ):
        part.write(f'<d xmlns="{namespace}">'.encode() * bool(namespace))
        for page in itertools.takewhile(lambda _: file.tell() < size, pages()):
            part.write("".join(map(line.format, page)).encode())
        part.write((line.format(END) + "</d>" * bool(namespace)).encode())


def write_pdf(path: Path, size: int) -> None:
    """Each page has its lines and a picture of 15 kB."""

    def stream(keys: str, data: bytes) -> bytes:
        return f"<<{keys}/Length {len(data)}>>stream\n".encode() + data + b"\nendstream"

    count = size // 17_000 + 1
    kids = " ".join(f"{4 + 3 * nth} 0 R" for nth in range(count))
    objects = [b"<</Type/Catalog/Pages 2 0 R>>"]
    objects.append(f"<</Type/Pages/Count {count}/MediaBox[0 0 595 842]/Kids[{kids}]>>".encode())
    objects.append(b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>")
    for page in itertools.islice(pages(), count):
        own = len(objects) + 1
        resources = f"<</Font<</F 3 0 R>>/XObject<</I {own + 2} 0 R>>>>"
        objects.append(
            f"<</Type/Page/Parent 2 0 R/Contents {own + 1} 0 R/Resources{resources}>>".encode()
        )
        lines = "".join(f"[({line.replace(' ', ')-280(')})]TJ T*\n" for line in [*page, END])
        content = f"/I Do BT /F 9 Tf 14 TL 40 800 Td\n{lines}ET".encode()
        objects.append(stream("/Filter/FlateDecode", zlib.compress(content)))
        picture = "/Subtype/Image/Width 150/Height 100/BitsPerComponent 8/ColorSpace/DeviceGray"
        objects.append(stream(picture, random.randbytes(15_000)))
    with path.open("wb") as file:
        file.write(b"%PDF-1.4\n")
        table = f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
        for number, body in enumerate(objects, 1):
            table += f"{file.tell():010} 00000 n \n"
            file.write(b"%d 0 obj\n%b\nendobj\n" % (number, body))
        trailer = (
            f"trailer<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{file.tell()}\n%%EOF\n"
        )
        file.write((table + trailer).encode())


def write_text(path: Path, size: int) -> None:
    lines = itertools.chain.from_iterable(pages())
    ratio, encode = TEXTS[path.suffix[1:]]
    path.write_bytes(encode([*itertools.islice(lines, int(size * ratio) // 80), END]))


# For each format, about how much text a byte holds, and how lines are written in it.
TEXTS: dict[str, tuple[float, Callable[[list[str]], bytes]]] = {
    "txt": (1, lambda lines: "\n".join(lines).encode()),
    "utf16": (0.5, lambda lines: "\n".join(lines).encode("utf-16")),
    "json": (1, lambda lines: ('["' + '","'.join(lines) + '"]').encode()),
    "form": (1, lambda lines: ("a=" + "&a=".join(lines)).replace(" ", "+").encode()),
    "html": (1, lambda lines: "<p>".join(["", *lines]).encode()),
    "base64": (0.75, lambda lines: base64.encodebytes("\n".join(lines).encode())),
    "gz": (2.3, lambda lines: gzip.compress("\n".join(lines).encode(), 1)),
}


def measure(workspace: Workspace, *command: str | Path) -> tuple[float, float]:
    """The seconds and the peak megabytes of a command whose output is discarded."""
    start = time.perf_counter()
    timed = ["time", "--format", "%M", *command]
    done = subprocess.run(
        timed,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=workspace.environment,
        check=True,
    )
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1000


def check(report: Report, workspace: Workspace, is_short: bool) -> None:
    writers = (
        dict.fromkeys(MARKUP, write_zip) | {"pdf": write_pdf} | dict.fromkeys(TEXTS, write_text)
    )
    for size, (kind, write) in itertools.product(
        [100_000] if is_short else [100_000, 50_000_000], writers.items()
    ):
        file = workspace.folder / f"timed.{kind}"
        write(file, size)
        commands: list[list[str | Path]] = [["bb-rules", "extract", file]]
        if kind not in TEXTS:
            commands.append(["pdftotext", file, "-"] if kind == "pdf" else ["unzip", "-p", file])
        rounds = [
            [measure(workspace, *own) for own in commands] for _ in range(3 if size > 1e6 else 15)
        ]
        ours, *peer = (
            statistics.median(seconds for seconds, _ in own) for own in zip(*rounds, strict=True)
        )
        peak = max(own[0][1] for own in rounds)
        with report.check(
            f"a {kind} file of {size // 1000} kB is read to its end, within the targets"
        ):
            beside = "".join(f", {ours / own:.2f} times {commands[1][0]}'s" for own in peer)
            report.figure(
                f"{file.stat().st_size / 1e6:.2f} MB: {1000 * ours:.1f} ms{beside}; {peak:.0f} MB"
            )
            workspace.run(
                "sh", "-c", f'bb-rules extract "$0" | tail -c 999 | grep -qi "{END}"', file
            )
            require(peak < MAX_MEGABYTES, peak)
            # A debug build says nothing of speed.
            require(is_short or all(ours <= MAX_RATIO * own for own in peer), "too slow")
        file.unlink()
