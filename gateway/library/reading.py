"""One skill, reference or document, as an outline or as text. What is too large is refused, and never cut."""

import os
import re
from collections import Counter

import msgspec
from msgspec.structs import asdict

from gateway.calls import paging
from gateway.library import document, sections, sources
from gateway.library.document import Document
from gateway.library.model import (
    DOC_PREFIX,
    ID_CHARS,
    DocumentText,
    Heading,
    Kind,
    Outline,
    Passage,
    ReadDocument,
    Reading,
    shortened,
)
from gateway.library.sections import Section
from gateway.library.sources import LibrarySource, SourceListing
from shared.base import ids, paths, text
from shared.base.errors import Code, Refusal
from shared.base.limits import PAGE_BYTES
from shared.installation.config import SkillsConfig

UNIT_BYTES = 60_000
_WHOLE_BYTES = 4096
# An outline that is this large a part of the whole is not worth a second call.
_OUTLINE_SHARE = 0.85
_DEEPEST_LEVEL = 3
_TITLE_CHARS = 190
_DESCRIPTION_CHARS = 1024
_REFERENCES_LISTED = 100

_GOVERNS = re.compile(
    r"\b(authorit(y|ies)|gat(e|es|ed|ing)|governance|safety|never|approvals?"
    r"|autoridad(es)?|gobernanza|seguridad|nunca|aprobaci[oó]n(es)?)\b",
    re.IGNORECASE,
)
_USAGE = "Call again with section set to a title, or with full=true. Follow governance_sections whichever you read."
_UNKNOWN = "id: solar_search with scope=capabilities or docs gives the ids. An operation's is operation:NAME."


def read(wanted: ReadDocument, workspace: str, settings: SkillsConfig) -> DocumentText | Outline:
    kind: Kind = "doc" if wanted.id.startswith(DOC_PREFIX) else "skill"
    source = SourceListing(kind, workspace, settings).sources.get(wanted.id)
    if source is None or (main := _load(source.path)).is_hidden:
        raise _refused(_UNKNOWN)
    if wanted.revision not in (None, main.revision):
        raise _refused("revision: it has changed since. Search again for the current one, or omit revision.")
    references = _references(source)
    if wanted.reference is not None and wanted.reference not in references:
        raise _refused("reference: one of the `references` in an answer without it.")
    unit = main if wanted.reference is None else _load(references[wanted.reference])
    about = Reading(
        source.id,
        source.kind,
        source.namespace,
        shortened(main.description, _DESCRIPTION_CHARS),
        main.revision,
        unit_revision=unit.revision,
        folder=text.storable(os.path.dirname(source.path)),
        references=sorted(references, key=lambda name: not name.startswith("references/"))[:_REFERENCES_LISTED],
        references_unlisted=max(0, len(references) - _REFERENCES_LISTED),
        governance=_governance(source, workspace),
    )
    whole = unit.front_matter + unit.body
    if wanted.section is not None:
        if (section := _sections(unit).get(wanted.section)) is None:
            raise _refused("section: one of the outline's titles. Omit section to see them.")
        return _text(about, section.text, wanted)
    if wanted.full or wanted.cursor or len(whole.encode()) <= _WHOLE_BYTES:
        return _text(about, whole, wanted)
    outline = _outline(about, unit)
    size = len(msgspec.json.encode(outline))
    if size <= PAGE_BYTES and size < _OUTLINE_SHARE * len(msgspec.json.encode((about, whole))):
        return outline
    if len(whole.encode()) > UNIT_BYTES:
        if size > UNIT_BYTES:
            raise _refused(f"Even its outline is over {UNIT_BYTES:,} bytes, and is never cut. Read it from disk.")
        return outline
    return _text(about, whole, wanted)


def _text(about: Reading, content: str, wanted: ReadDocument) -> DocumentText:
    if len(content.encode()) > UNIT_BYTES:
        hint = f"It is over {UNIT_BYTES:,} bytes, and is never cut. Ask for a smaller section, or read it from disk."
        raise _refused(hint)
    name = ids.digest((about.unit_revision, wanted.section))
    named, start = paging.position_of(wanted.cursor, tuple[str, int]) if wanted.cursor else (name, 0)
    if named != name:
        raise _refused("cursor: it is of another text, or the file changed between two pages. Read it from the first.")
    page, next_cursor = paging.text_page(list(enumerate(text.chunks(content)))[start:], name)
    return DocumentText(**asdict(about), instructions=page, next_cursor=next_cursor)


def _outline(about: Reading, unit: Document) -> Outline:
    found = _sections(unit)
    governing, governed_until = [], 0
    for title, section in found.items():
        # One inside another has been given with it.
        if _GOVERNS.search(title) and section.start >= governed_until:
            governing.append(Passage(title, section.text))
            governed_until = section.start + len(section.text)
    return Outline(
        **asdict(about),
        preamble=unit.front_matter + unit.body[: min((section.start for section in found.values()), default=None)],
        sections=[Heading(title, section.level, len(section.text.encode())) for title, section in found.items()],
        governance_sections=governing,
        usage=_USAGE,
    )


def _sections(unit: Document) -> dict[str, Section]:
    """By titles that can be asked for: each on one line, and none twice. The document's own title is not one."""
    found: dict[str, Section] = {}
    seen: Counter[str] = Counter()
    for position, section in enumerate(sections.split(unit.body)):
        if section.level <= _DEEPEST_LEVEL and (position or section.level > 1):
            title = name = text.inert(" ".join(section.title.split()))[:_TITLE_CHARS] or "Untitled"
            while name in found:
                seen[title] += 1
                name = f"{title} ({seen[title] + 1})"
            found[name] = section
    return found


def _references(source: LibrarySource) -> dict[str, str]:
    """The real paths of a skill's other Markdown files, by their paths within it. None lies outside it."""
    if source.kind != "skill":
        return {}
    folder = os.path.realpath(os.path.dirname(source.path))
    found = {}
    for parent, folders, files in sources.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (f"{parent}/{name}" for name in files if name.endswith(".md") and not name.startswith(".")):
            name, real = os.path.relpath(path, folder), os.path.realpath(path)
            is_plain = name.isprintable() and len(name) <= ID_CHARS and os.path.isfile(real)
            # A SKILL.md further down is another skill, which may be excluded.
            if is_plain and paths.is_within(real, folder) and not real.endswith(f"/{sources.SKILL_FILE}"):
                found[name] = real
    return found


def _governance(source: LibrarySource, workspace: str) -> list[str]:
    candidates = ("AGENTS.md", "core/AGENTS.md", f"planets/{source.namespace}/AGENTS.md")
    return [path for name in candidates if os.path.isfile(path := os.path.join(workspace, name))]


def _load(path: str) -> Document:
    try:
        return document.load(path)
    except document.Unreadable as reason:
        raise _refused(f"Its file cannot be used. {reason}") from None


def _refused(hint: str) -> Refusal:
    return Refusal(Code.DOCS_REFUSED, hint)
