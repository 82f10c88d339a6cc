"""Reading one skill, reference or document, as an outline or as text. What is too large is refused, and never cut."""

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
    DocumentMetadata,
    DocumentText,
    Heading,
    Kind,
    Outline,
    Passage,
    ReadDocument,
    shorten,
)
from gateway.library.sections import Section
from gateway.library.sources import LibrarySource, SourceListing
from shared.base import ids, paths, text
from shared.base.errors import Code, Refusal
from shared.base.limits import PAGE_BYTES
from shared.installation.config import SkillsConfig

# A unit is the file that a call reads: a skill's own file, one of its references, or a document.
UNIT_BYTES = 60_000
_ALWAYS_WHOLE_BYTES = 4096
# An outline that is this large a part of the whole is not worth a second call.
_OUTLINE_SHARE = 0.85
_DEEPEST_LEVEL = 3
_TITLE_CHARS = 190
_DESCRIPTION_CHARS = 1024
_REFERENCES_LISTED = 100

_GOVERNANCE_TITLE = re.compile(
    r"\b(authorit(y|ies)|gat(e|es|ed|ing)|governance|safety|never|approvals?"
    r"|autoridad(es)?|gobernanza|seguridad|nunca|aprobaci[oó]n(es)?)\b",
    re.IGNORECASE,
)
_USAGE = "Call again with section set to a title, or with full=true. Follow governance_sections whichever you read."
_UNKNOWN_ID = "id: solar_search with scope=capabilities or docs gives the ids. An operation's is operation:NAME."


def read(request: ReadDocument, workspace: str, settings: SkillsConfig) -> DocumentText | Outline:
    """Return the section that was asked for, or else the whole text, or an outline if that is much smaller."""
    kind: Kind = "doc" if request.id.startswith(DOC_PREFIX) else "skill"
    source = SourceListing(kind, workspace, settings).sources.get(request.id)
    if source is None:
        raise _refused(_UNKNOWN_ID)
    main = _load(source.path)
    if main.is_hidden:
        raise _refused(_UNKNOWN_ID)
    if request.revision not in (None, main.revision):
        raise _refused("revision: it has changed since. Search again for the current one, or omit revision.")
    references = _references(source)
    if request.reference is not None and request.reference not in references:
        raise _refused("reference: one of the `references` in an answer without it.")
    unit = main if request.reference is None else _load(references[request.reference])
    # The files in `references/` are listed first, so that they are the last to be left out.
    reference_names = sorted(references, key=lambda name: not name.startswith("references/"))
    metadata = DocumentMetadata(
        id=source.id,
        type=source.kind,
        namespace=source.namespace,
        description=shorten(main.description, _DESCRIPTION_CHARS),
        revision=main.revision,
        unit_revision=unit.revision,
        folder=text.storable(os.path.dirname(source.path)),
        references=reference_names[:_REFERENCES_LISTED],
        references_unlisted=max(0, len(references) - _REFERENCES_LISTED),
        governance=_governance_files(source, workspace),
    )
    whole = unit.front_matter + unit.body
    if request.section is not None:
        section = _sections_by_title(unit).get(request.section)
        if section is None:
            raise _refused("section: one of the outline's titles. Omit section to see them.")
        return _text_page(metadata, section.text, request)
    if request.full or request.cursor or len(whole.encode()) <= _ALWAYS_WHOLE_BYTES:
        return _text_page(metadata, whole, request)
    outline = _outline(metadata, unit)
    outline_bytes = len(msgspec.json.encode(outline))
    if outline_bytes <= PAGE_BYTES and outline_bytes < _OUTLINE_SHARE * len(msgspec.json.encode((metadata, whole))):
        return outline
    if len(whole.encode()) > UNIT_BYTES:
        if outline_bytes > UNIT_BYTES:
            raise _refused(f"Even its outline is over {UNIT_BYTES:,} bytes, and is never cut. Read it from disk.")
        return outline
    return _text_page(metadata, whole, request)


def _text_page(metadata: DocumentMetadata, content: str, request: ReadDocument) -> DocumentText:
    if len(content.encode()) > UNIT_BYTES:
        hint = f"It is over {UNIT_BYTES:,} bytes, and is never cut. Ask for a smaller section, or read it from disk."
        raise _refused(hint)
    text_id = ids.digest((metadata.unit_revision, request.section))
    start = 0
    if request.cursor:
        cursor_text_id, start = paging.decode_cursor(request.cursor, tuple[str, int])
        if cursor_text_id != text_id:
            hint = "cursor: it is of another text, or the file changed between two pages. Read it from the first."
            raise _refused(hint)
    numbered_chunks = list(enumerate(text.chunks(content)))
    page, next_cursor = paging.text_page(numbered_chunks[start:], text_id)
    return DocumentText(**asdict(metadata), instructions=page, next_cursor=next_cursor)


def _outline(metadata: DocumentMetadata, unit: Document) -> Outline:
    by_title = _sections_by_title(unit)
    governance_sections = []
    included_until = 0
    for title, section in by_title.items():
        # A section that lies inside another governance section is already included with that one.
        if _GOVERNANCE_TITLE.search(title) and section.start >= included_until:
            governance_sections.append(Passage(title, section.text))
            included_until = section.start + len(section.text)
    preamble_end = min((section.start for section in by_title.values()), default=None)
    return Outline(
        **asdict(metadata),
        preamble=unit.front_matter + unit.body[:preamble_end],
        sections=[Heading(title, section.level, len(section.text.encode())) for title, section in by_title.items()],
        governance_sections=governance_sections,
        usage=_USAGE,
    )


def _sections_by_title(unit: Document) -> dict[str, Section]:
    """Return the sections under unique, one-line titles that a caller can ask for."""
    by_title: dict[str, Section] = {}
    repeats: Counter[str] = Counter()
    for position, section in enumerate(sections.split(unit.body)):
        is_document_title = position == 0 and section.level == 1
        if is_document_title or section.level > _DEEPEST_LEVEL:
            continue
        title = text.terminal_safe(" ".join(section.title.split()))[:_TITLE_CHARS] or "Untitled"
        unique_title = title
        while unique_title in by_title:
            repeats[title] += 1
            unique_title = f"{title} ({repeats[title] + 1})"
        by_title[unique_title] = section
    return by_title


def _references(source: LibrarySource) -> dict[str, str]:
    """Return the real paths of a skill's other Markdown files, by relative path. None lies outside its folder."""
    if source.kind != "skill":
        return {}
    folder = os.path.realpath(os.path.dirname(source.path))
    references = {}
    for parent, folders, files in sources.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for file_name in files:
            if not file_name.endswith(".md") or file_name.startswith("."):
                continue
            path = f"{parent}/{file_name}"
            name = os.path.relpath(path, folder)
            real_path = os.path.realpath(path)
            is_plain = name.isprintable() and len(name) <= ID_CHARS and os.path.isfile(real_path)
            # A SKILL.md further down is another skill, which may be excluded.
            if is_plain and paths.is_within(real_path, folder) and not real_path.endswith(f"/{sources.SKILL_FILE}"):
                references[name] = real_path
    return references


def _governance_files(source: LibrarySource, workspace: str) -> list[str]:
    names = ("AGENTS.md", "core/AGENTS.md", f"planets/{source.namespace}/AGENTS.md")
    candidates = [os.path.join(workspace, name) for name in names]
    return [path for path in candidates if os.path.isfile(path)]


def _load(path: str) -> Document:
    try:
        return document.load(path)
    except document.Unreadable as reason:
        raise _refused(f"Its file cannot be used. {reason}") from None


def _refused(hint: str) -> Refusal:
    return Refusal(Code.DOCS_REFUSED, hint)
