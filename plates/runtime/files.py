"""Files as people save them in, and whole files out."""

import gzip
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from plates import limits
from plates.errors import FormatError, LimitError

_MOST_LINKS = 40  # in one chain, as the system allows
_GZIP_MARK = b"\x1f\x8b"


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
    """The text of a UTF-8, UTF-16 or Windows-1252 file, or of XML as it declares; every line end is "\\n"."""
    content = read_bytes(path)
    # ASCII spares most runs a slow import.
    text = content.decode() if content.isascii() else _decoded(content)
    if "\0" in text:
        raise FormatError(f"cannot read {path}: it is not text in UTF-8, UTF-16 or Windows-1252")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _decoded(content: bytes) -> str:
    from bs4.dammit import EncodingDetector, UnicodeDammit

    declared = EncodingDetector.find_declared_encoding(content) or "utf-8"
    return UnicodeDammit(content, user_encodings=["utf-8", declared, "windows-1252"]).unicode_markup or ""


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
        stream, target = is_stream(named), real_path(named)
        if not stream and target.is_file():
            _check_replaceable(named, target)
        with TemporaryDirectory(prefix=".plates-", dir=None if stream else target.parent) as folder:
            draft = Path(folder, "draft" + format_suffix(named))
            yield draft
            if named.suffix.lower() == ".gz":
                draft = _gzipped(draft)
            if stream:
                descriptor = _descriptor(named)
                with (
                    draft.open("rb") as source,
                    open(named if descriptor is None else os.dup(descriptor), "wb") as sink,
                ):
                    shutil.copyfileobj(source, sink)
                return
            if target.is_file():
                shutil.copymode(target, draft)
            draft.replace(target)


def is_stream(path: Path) -> bool:
    """Whether it is a device, a pipe or an open descriptor, which is written to and never replaced."""
    return _descriptor(path) is not None or (path.exists() and not path.is_file() and not path.is_dir())


def _descriptor(path: Path) -> int | None:
    """1 for /dev/stdout. Opening that name anew would empty a log that the shell is appending to."""
    for _ in range(_MOST_LINKS):
        if path.name.isdecimal() and real_path(path.parent) == real_path("/dev/fd"):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _check_replaceable(named: Path, target: Path) -> None:
    """Renaming a draft onto a file would ignore its permissions."""
    if not os.access(target, os.W_OK):
        raise FormatError(f"cannot write {named}: it is read-only")
    if format_suffix(target) not in ("", format_suffix(named)):
        raise FormatError(f"cannot write {named}: it is a link to {target}, a file of another kind")


def check_outputs(outputs: Iterable[str | Path | None], inputs: Sequence[str | Path]) -> None:
    """Refuse, before any work, an output that would replace an input or another output, or has no folder."""
    seen = set()
    for path in outputs:
        if path is None or str(path) == "-":
            continue
        target = real_path(path)
        with writing(path):
            exists, has_folder = target.exists(), target.parent.is_dir()
        for source in map(real_path, inputs):
            if exists and source.is_file() and target.samefile(source):
                raise FormatError(f"cannot write {path}: it is an input of this command; choose another name")
            if source.is_dir() and target.is_relative_to(source) and target.suffix == ".parquet":
                raise FormatError(f"cannot write {path}: it would become a part of the input {source}")
        if target in seen:
            raise FormatError(f"cannot write {path} twice: give each output its own name")
        if not has_folder:
            raise FormatError(f"cannot write {path}: its folder does not exist")
        seen.add(target)


def with_line_ends_of(path: str | Path, text: str) -> str:
    """The text with Windows line ends, if the file that it is to replace has them."""
    with suppress(FormatError, LimitError):
        if os.path.isfile(real_path(path)) and b"\r\n" in read_bytes(path):
            return text.replace("\n", "\r\n")
    return text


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
