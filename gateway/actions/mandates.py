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
_TEXT_CHARS = 200


class Mandate(Struct, frozen=True):
    file: str
    name: str
    # These three are the file's own text, which is shown to people even if it is not valid.
    mode: str | None
    valid_from: str | None
    expires_at: str | None
    # The parsed terms, or a sentence that says why the file has no valid ones.
    terms: MandateTerms | str

    def is_called(self, name: str) -> bool:
        return name in (self.name, Path(self.file).stem)


def folder_of(workspace: str) -> Path:
    return Path(workspace, "sun", "delegations")


def read_all(folder: Path) -> list[Mandate]:
    """Read every mandate in the folder, including the invalid ones. This blocks."""
    try:
        paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in (".yaml", ".yml"))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise Refusal(Code.MANDATE_DENIED, f"{folder} cannot be read: {error.strerror}.") from error
    # An editor's lock and macOS's ._ files start with a dot.
    return [_read(path) for path in paths if not path.name.startswith(".")]


def find(mandates: list[Mandate], name: str) -> Mandate:
    """Return the one mandate with this name, or refuse."""
    matches = [mandate for mandate in mandates if mandate.is_called(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise Refusal(Code.MANDATE_DENIED, f"Both {matches[0].file} and {matches[1].file} are the mandate {name}.")
    hint = f"No file in sun/delegations is the mandate {name}."
    invalid = [mandate for mandate in mandates if isinstance(mandate.terms, str)]
    if invalid:
        hint += f" It may be {invalid[0].file}: {invalid[0].terms}"
    raise Refusal(Code.MANDATE_DENIED, hint)


def _read(path: Path) -> Mandate:
    document: object = None
    terms: MandateTerms | str
    try:
        document = _load_yaml(path)
        terms = MandateTerms.parse(document)
    except OSError as error:
        terms = f"{error.strerror}."
    except ValueError as error:
        terms = f"{text.storable(str(error))[:_TEXT_CHARS]}."
    return Mandate(
        file=text.storable(path.name),
        name=_raw_field(document, "name") or text.storable(path.stem),
        mode=_raw_field(document, "mode"),
        valid_from=_raw_field(document, "valid_from"),
        expires_at=_raw_field(document, "expires_at"),
        terms=terms,
    )


def _raw_field(document: object, key: str) -> str | None:
    """Return a field's text from a document that need not be a valid mandate."""
    match document:
        case {"delegation": dict(fields)} if isinstance(fields.get(key), str):
            return text.storable(fields[key][:_TEXT_CHARS])
    return None


def _load_yaml(path: Path) -> object:
    import yaml

    if path.stat().st_size > _FILE_BYTES or not path.is_file():
        raise ValueError(f"it must be a file of at most {_FILE_BYTES // KIB} KiB")

    class Loader(yaml.BaseLoader):
        """This loader builds only text, lists and maps, so a date stays as it was written."""

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
            mapping = super().construct_mapping(node, deep)
            # PyYAML keeps the last of two equal keys, so it would ignore a `mode: paused` added above `mode: active`.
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
