"""Files as people save them in, and whole files out."""

import gzip
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from plates import limits
from plates.errors import FormatError, LimitError

_GZIP_MARK = b"\x1f\x8b"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def format_suffix(path: str | Path) -> str:
    """The suffix that names a file's format, in lower case: ".bif" for "Alarm.BIF.gz"."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def read_bytes(path: str | Path) -> bytes:
    """A file's content, decompressed if it is gzipped, of at most `limits.file_bytes`."""
    try:
        with open(Path(path).expanduser(), "rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MARK) else file
            pieces, room = [], limits.file_bytes
            while room >= 0 and (piece := stream.read(2**24)):
                pieces.append(piece)
                room -= len(piece)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FormatError(f"cannot read {path}: the gzip data is damaged or cut short") from error
    except (OSError, ValueError, RuntimeError) as error:
        raise FormatError(f"cannot read {path}: {_cause(error)}") from error
    if room < 0:
        raise LimitError(
            f"{path} holds more than {limits.file_bytes:,} bytes; raise plates.limits.file_bytes to read it"
        )
    return b"".join(pieces)


def read_text(path: str | Path) -> str:
    """The text of a UTF-8, UTF-16 or Windows-1252 file, with every line end as "\\n"."""
    content = read_bytes(path)
    if content.isascii() and b"\0" not in content:  # spares most runs the import below
        text = content.decode("ascii")
    else:
        from charset_normalizer import from_bytes

        matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0, preemptive_behaviour=False)
        # Valid UTF-8 is UTF-8, even where its letters look less like a language than another reading's.
        match = next((found for found in matches if "utf_8" in found.could_be_from_charset), matches.best())
        text = str(match)
        if match is None or "\0" in text:
            raise FormatError(f"cannot read {path}: it is not text in UTF-8, UTF-16 or Windows-1252")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def write_whole(path: str | Path, content: str | bytes) -> None:
    """Write text (as UTF-8) or bytes, whole or not at all; gzipped if the name ends in ".gz"."""
    with whole_file(path) as draft:
        draft.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)


@contextmanager
def whole_file(path: str | Path) -> Iterator[Path]:
    """A temporary path to write to, which takes the place of `path` only if the block ends normally.

    Write it uncompressed: it is gzipped afterwards if the name ends in ".gz".
    """
    from tempfile import TemporaryDirectory

    with writing(path):
        named = Path(os.path.expanduser(path))
        device = named.exists() and not named.is_file() and not named.is_dir()  # such as /dev/stdout
        target = named if device else real_path(named)
        with TemporaryDirectory(prefix=".plates-", dir=None if device else target.parent) as folder:
            draft = Path(folder, "draft" + format_suffix(named))
            yield draft
            if named.suffix.lower() == ".gz":
                draft = _gzipped(draft)
            if device:
                target.write_bytes(draft.read_bytes())
                return
            if target.is_file():
                shutil.copymode(target, draft)
            draft.replace(target)


def real_path(path: str | Path) -> Path:
    """Absolute, with "~" and links followed as far as they lead."""
    return Path(os.path.realpath(os.path.expanduser(path)))


@contextmanager
def writing(path: str | Path) -> Iterator[None]:
    """Whatever the system refuses in this block is reported as a failure to write `path`."""
    try:
        yield
    except FileNotFoundError as error:
        raise FormatError(f"cannot write {path}: its folder does not exist") from error
    except OSError as error:
        raise FormatError(f"cannot write {path}: {_cause(error)}") from error


def _gzipped(plain: Path) -> Path:
    """No name and no time go in the header, so equal content gives equal bytes."""
    packed = plain.with_name("packed")
    with (
        plain.open("rb") as source,
        packed.open("wb") as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) as sink,
    ):
        shutil.copyfileobj(source, sink)
    return packed


def _cause(error: Exception) -> str:
    if isinstance(error, IsADirectoryError):
        return "it is a folder"
    return str(getattr(error, "strerror", None) or error).lower()
