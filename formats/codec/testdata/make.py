"""Writes the fixtures of this folder with the real programs and Python's own modules."""

import bz2
import gzip
import io
import lzma
import subprocess
import tarfile
import zipfile
from pathlib import Path

HERE = Path(__file__).parent
TEXT = b"".join(b'{"text":"line %d"}\n' % i for i in range(60))


def run(*command: str) -> bytes:
    return subprocess.run(command, input=TEXT, capture_output=True, check=True).stdout


def tar(members: dict[str, bytes]) -> bytes:
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            info.mtime = 0.5  # A fraction needs a PAX header.
            archive.addfile(info, io.BytesIO(data))
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, "b.txt"
        archive.addfile(link)
    return out.getvalue()


def main() -> None:
    members = {
        "b.txt": b"bee",
        "./dir/a.jsonl.gz": gzip.compress(TEXT, mtime=0),
        "../../up.txt": b"up",
        "dir/._a.jsonl": b"\0\5\26\7",
    }
    files = {
        "a.jsonl.zst": run("zstd"),
        "long.jsonl.zst": run("zstd", "--long=31"),
        "a.jsonl.gz": run("gzip"),
        "a.jsonl.xz": run("xz", "--block-size=500"),
        "a.jsonl.bz2": run("bzip2"),
        "a.tar.gz": gzip.compress(tar(members), mtime=0),
        "a.tar.xz": lzma.compress(tar(members)),
        "a.tar.bz2": bz2.compress(tar(members)),
    }
    for name, data in files.items():
        (HERE / name).write_bytes(data)
    with zipfile.ZipFile(HERE / "a.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo("z.txt"), b"zed", zipfile.ZIP_BZIP2)
        archive.writestr(zipfile.ZipInfo("dir/"), b"")
        archive.writestr(zipfile.ZipInfo("dir/a.jsonl"), TEXT, zipfile.ZIP_DEFLATED)
        archive.writestr(zipfile.ZipInfo("in.tgz"), files["a.tar.gz"])


if __name__ == "__main__":
    main()
