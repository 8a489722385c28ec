"""The network files of other tools: BIF, XMLBIF, Hugin NET, GeNIe XDSL and UAI, each also gzipped."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

from plates.errors import FormatError
from plates.formats.network import PlainNetwork
from plates.language.syntax import Statement
from plates.runtime.files import format_suffix, read_text, write_whole

# Each module has `read(text, file_name) -> PlainNetwork` and `write(network) -> str`.
_MODULES = {
    ".bif": "bif",
    ".xml": "xmlbif",
    ".xmlbif": "xmlbif",
    ".bifxml": "xmlbif",
    ".net": "net",
    ".xdsl": "xdsl",
    ".uai": "uai",
}


def is_network_file(path: str | Path) -> bool:
    return format_suffix(path) in _MODULES


def load_network(path: str | Path) -> PlainNetwork:
    """A network file as plain data."""
    module = _module(path)
    network: PlainNetwork = module.read(read_text(path), str(path))
    return network


def read_network(path: str | Path) -> tuple[Statement, ...]:
    """A network file as the statements of a model."""
    return load_network(path).statements()


def write_network(network: PlainNetwork, path: str | Path) -> None:
    """Write in the format that the suffix names; what that format cannot hold is an error."""
    module = _module(path)
    if not network.variables:
        raise FormatError(f"cannot write {path}: the model has no variables")
    try:
        text = module.write(network)
    except FormatError as error:
        raise FormatError(f"cannot write {path}: {error}") from None
    write_whole(path, text)


def is_as_written(path: str | Path) -> bool:
    """Whether a network file holds nothing, such as comments or positions, that writing it again would lose."""
    return bool(_module(path).write(load_network(path)) == read_text(path))


def _module(path: str | Path) -> ModuleType:
    if not is_network_file(path):
        raise FormatError(f"{path} is not named as a network file; use one of {' '.join(_MODULES)}")
    return import_module(f"{__name__}.{_MODULES[format_suffix(path)]}")
