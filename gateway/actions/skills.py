"""The owner's list of action skills. It lies in `SOLAR_HOME`, and nothing that a caller sends can add to it."""

import os
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from shared.base.errors import Code, Refusal
from shared.base.limits import MIB
from shared.installation.config import Word

_FILE_BYTES = 1 * MIB
_Folder = Annotated[str, Meta(pattern=r"^(/|~/)[^\x00]*$")]


class ActionSkill(Struct, frozen=True, forbid_unknown_fields=True):
    actions: tuple[str, ...]
    command: Annotated[tuple[Word, ...], Meta(min_length=1)]
    mandate: str | None = None
    # The workspaces that have this skill. If none is named, the skill belongs to the workspace in which it first runs.
    workspace: _Folder | tuple[_Folder, ...] = ()
    description: str = ""

    @property
    def workspaces(self) -> list[Path]:
        named = (self.workspace,) if isinstance(self.workspace, str) else self.workspace
        return [Path(folder).expanduser().resolve() for folder in named]

    def argv(self, action: str) -> list[str]:
        program, *rest = self.command
        return [os.path.expanduser(program), *rest, action]  # noqa: PTH111 (Path would drop a leading ./)


def registered(path: Path, workspace: str) -> dict[str, ActionSkill]:
    """Return the skills that name this workspace or name none, by name. This blocks."""
    try:
        if path.stat().st_size > _FILE_BYTES:
            raise Refusal(Code.CONFIG_INVALID, f"{path}: it is larger than {_FILE_BYTES // MIB} MiB.")
        entries = msgspec.json.decode(path.read_text("utf-8-sig").strip() or "{}", type=dict[str, object])
    except FileNotFoundError:
        return {}
    except UnicodeDecodeError:
        raise Refusal(Code.CONFIG_INVALID, f"{path}: save it as UTF-8.") from None
    except (OSError, msgspec.DecodeError, RecursionError) as error:
        raise Refusal(Code.CONFIG_INVALID, f"{path}: {error}.") from error
    skills = {name: _decode_skill(entry, f"{path}, skill {name}") for name, entry in entries.items()}
    return {name: skill for name, skill in skills.items() if not skill.workspace or Path(workspace) in skill.workspaces}


def other_workspace_hint(path: Path) -> str:
    """Return the end of a sentence about a skill that belongs to another workspace."""
    return f"first ran in another workspace. To use it here, give this one as its workspace in {path}."


def _decode_skill(entry: object, place: str) -> ActionSkill:
    try:
        return msgspec.convert(entry, ActionSkill)
    except msgspec.ValidationError as error:
        raise Refusal(Code.CONFIG_INVALID, f"{place}: {error}.") from error
