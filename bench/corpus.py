"""Builds the benchmark corpus from Debian packages: prose, source code and several scripts.

The same package versions give the same bytes. No document, and no paragraph longer than a line or
two, appears twice, so a tokenizer's word cache meets only the repetition that real text has.
"""

import gzip
import hashlib
import html
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import zstandard

FILES = 10  # so that one file is a tenth of the input, for the scaling case
LEAST_BYTES = 200_000_000
LONG_PARAGRAPH = 120  # shorter ones, such as "}" or a heading, recur in any text
LARGEST_CODE = 200_000  # larger source files are generated tables
PIECE = 16_000  # the size to which a dictionary or a file of sayings is cut


@dataclass(frozen=True)
class Source:
    """The files of one package that match a pattern."""

    package: str
    pattern: str
    kind: str  # a language, or "code"
    cut: bool = False


HANDBOOK = "usr/share/doc/debian-handbook/html"
SOURCES = [
    Source("linux-doc-6.1", "**/_sources/**/*.txt", "en"),
    Source("python3.11-doc", "**/_sources/**/*.txt", "en"),
    Source("perl-doc", "**/*.pod", "en"),
    Source("postgresql-doc-15", "**/*.html", "en"),
    Source("dict-gcide", "**/*.dict.dz", "en", cut=True),
    Source("rust-src", "**/*.md", "en"),
    # English first: the translations repeat it wherever they are unfinished.
    Source("debian-handbook", f"{HANDBOOK}/en-US/*.html", "en"),
    *(
        Source("debian-handbook", f"{HANDBOOK}/{locale}/*.html", locale[:2])
        for locale in ("ru-RU", "de-DE", "zh-CN", "ja-JP", "ar-MA", "fr-FR", "es-ES")
    ),
    Source("manpages-ru", "usr/share/man/**/*.gz", "ru"),
    Source("manpages-de", "usr/share/man/**/*.gz", "de"),
    Source("manpages-zh", "usr/share/man/**/*.gz", "zh"),
    Source("fortunes-ru", "usr/share/games/fortunes/**/*", "ru", cut=True),
    Source("fortunes-de", "usr/share/games/fortunes/**/*", "de", cut=True),
    Source("fortunes-zh", "usr/share/games/fortunes/**/*", "zh", cut=True),
    Source("libpython3.11-stdlib", "**/*.py", "code"),
    Source("libpython3.11-testsuite", "**/*.py", "code"),
    Source("golang-1.19-src", "**/*.go", "code"),
    Source("rust-src", "**/*.rs", "code"),
]


def unpack(work: Path) -> dict[str, str]:
    """Unpacks each package into work/NAME and returns their versions."""
    if not shutil.which("apt-get"):
        sys.exit(
            "the corpus is built from Debian 12's packages; build it there "
            "and name its folder in FLOW_BENCH_CORPUS"
        )
    names = sorted({source.package for source in SOURCES})
    fetched = subprocess.run(
        ["apt-get", "download", *names],
        cwd=work,
        capture_output=True,
        text=True,
        check=False,
    )
    if fetched.returncode:
        sys.exit(f"{fetched.stderr}\nthis needs Debian 12, after `apt-get update`")
    versions = {}
    for deb in sorted(work.glob("*.deb")):
        name, version, _ = deb.name.split("_")
        subprocess.run(["dpkg-deb", "-x", deb, work / name], check=True)
        versions[name] = version
    return versions


def read(path: Path) -> str:
    """Returns a file's text, or nothing if it is not text."""
    data = path.read_bytes()
    if path.suffix in (".gz", ".dz"):
        data = gzip.decompress(data)
    if b"\0" in data:
        return ""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        # The dictionary has a few stray Latin-1 bytes.
        text = data.decode("latin-1") if path.suffix == ".dz" else ""
    if path.suffix == ".html":
        text = re.sub(r"</(div|p|h\d|pre|li|dd|tr)>", "\n\n", text)
        text = html.unescape(re.sub(r"<[^>]*>", "", text))
        text = re.sub(r"\s*\n\s*\n\s*", "\n\n", text).strip()
    return text


def pieces(text: str) -> Iterator[str]:
    """Cuts a long text between entries."""
    border = re.compile(r"\n%?\n")
    start = 0
    while match := border.search(text, start + PIECE):
        yield text[start : match.end()]
        start = match.end()
    yield text[start:]


def unseen(text: str, seen: set[str]) -> str:
    """Returns text without the long paragraphs met before, or nothing if it was all met."""
    kept = []
    for paragraph in text.split("\n\n"):
        if len(paragraph) >= LONG_PARAGRAPH:
            if paragraph in seen:
                continue
            seen.add(paragraph)
        kept.append(paragraph)
    text = "\n\n".join(kept)
    if not text.strip() or "\0" + text in seen:
        return ""
    seen.add("\0" + text)
    return text


def documents(work: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields each document's text and metadata."""
    seen: set[str] = set()
    for source in SOURCES:
        root = work / source.package
        for path in sorted(root.glob(source.pattern)):
            if path.is_symlink() or not path.is_file():
                continue
            if source.kind == "code" and path.stat().st_size > LARGEST_CODE:
                continue
            whole = read(path)
            meta = {
                "package": source.package,
                "path": str(path.relative_to(root)),
                "kind": source.kind,
            }
            for piece in pieces(whole) if source.cut else [whole]:
                if text := unseen(piece, seen):
                    yield text, meta


def build(out: Path) -> None:
    """Writes the corpus and, last, its corpus.json into out."""
    sizes: Counter[str] = Counter()
    lines = []
    with tempfile.TemporaryDirectory() as work:
        versions = unpack(Path(work))
        for text, meta in documents(Path(work)):
            sizes[meta["kind"]] += len(text.encode())
            record = json.dumps({"text": text, "meta": meta}, ensure_ascii=False)
            lines.append(record.encode() + b"\n")
    if sizes.total() < LEAST_BYTES:
        sys.exit(f"the packages held only {sizes.total():,} bytes of text")
    # In order of hash, so that any file, or any start of one, is a fair sample.
    lines.sort(key=lambda line: hashlib.sha256(line).digest())
    out.mkdir(parents=True, exist_ok=True)
    for i in range(FILES):
        packed = zstandard.ZstdCompressor(write_checksum=True).compress(
            b"".join(lines[i::FILES])
        )
        (out / f"part-{i:02}.jsonl.zst").write_bytes(packed)
    summary = {
        "documents": len(lines),
        "text_bytes": sizes.total(),
        "by_kind": dict(sizes),
        "packages": versions,
    }
    (out / "corpus.json").write_text(json.dumps(summary, indent=2) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: corpus.py FOLDER")
    build(Path(sys.argv[1]))
