"""Written mandates: the YAML files in a workspace's `sun/delegations`."""

from collections import Counter
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from msgspec import Struct

from gateway.actions.mandate_terms import MandateTerms
from shared.base import text
from shared.base.errors import Code, Refusal
from shared.base.limits import KIB

_FILE_BYTES = 64 * KIB
_WORD_CHARS = 200
_HEADING = ("name", "mode", "valid_from", "expires_at")


class Mandate(Struct, frozen=True):
    file: str
    name: str
    # As they are written, for people.
    mode: str | None
    valid_from: str | None
    expires_at: str | None
    # Or why there are none.
    terms: MandateTerms | str

    def is_called(self, name: str) -> bool:
        return name in (self.name, Path(self.file).stem)


def folder_of(workspace: str) -> Path:
    return Path(workspace, "sun", "delegations")


def read_all(folder: Path) -> list[Mandate]:
    """It blocks."""
    try:
        paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in (".yaml", ".yml"))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise Refusal(Code.MANDATE_DENIED, f"{folder} cannot be read: {error.strerror}.") from error
    # An editor's lock and macOS's ._ files start with a dot.
    return [_read(path) for path in paths if not path.name.startswith(".")]


def find(mandates: list[Mandate], name: str) -> Mandate:
    found = [mandate for mandate in mandates if mandate.is_called(name)]
    if len(found) == 1:
        return found[0]
    if found:
        raise Refusal(Code.MANDATE_DENIED, f"Both {found[0].file} and {found[1].file} are the mandate {name}.")
    broken = [f" It may be {it.file}: {it.terms}" for it in mandates if isinstance(it.terms, str)]
    raise Refusal(Code.MANDATE_DENIED, f"No file in sun/delegations is the mandate {name}.{''.join(broken[:1])}")


def _read(path: Path) -> Mandate:
    document: object = None
    terms: MandateTerms | str
    try:
        document = _load(path)
        terms = MandateTerms.of(document)
    except OSError as error:
        terms = f"{error.strerror}."
    except ValueError as error:
        terms = f"{text.storable(str(error))[:_WORD_CHARS]}."
    name, mode, valid_from, expires_at = (_written(document, key) for key in _HEADING)
    return Mandate(text.storable(path.name), name or text.storable(path.stem), mode, valid_from, expires_at, terms)


def _written(document: object, key: str) -> str | None:
    match document:
        case {"delegation": dict(fields)} if isinstance(fields.get(key), str):
            return text.storable(fields[key][:_WORD_CHARS])
    return None


def _load(path: Path) -> object:
    import yaml

    if path.stat().st_size > _FILE_BYTES or not path.is_file():
        raise ValueError(f"it must be a file of at most {_FILE_BYTES // KIB} KiB")

    class Loader(yaml.BaseLoader):
        """It builds nothing but text, lists and maps, so a date stays as it was written."""

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
            mapping = super().construct_mapping(node, deep)
            # PyYAML lets the last one win, and would so ignore a `mode: paused` that was added above `mode: active`.
            if len(mapping) < len(node.value):
                repeated = Counter(key.value for key, _ in node.value).most_common(1)[0][0]
                raise ValueError(f"it has the key {repeated} twice")
            return mapping

    try:
        return yaml.load(path.read_bytes(), Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"it is not valid YAML at line {line}") from None
    except yaml.YAMLError:
        raise ValueError("save it as UTF-8, with no control characters") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
