"""Checks of the skills, and of the model that searches them by meaning."""

from collections import Counter
from importlib.util import find_spec

import anyio

from gateway.library import document
from gateway.library.model import Kind
from gateway.library.sources import Skipped, SourceListing
from gateway.setup.doctor.findings import Finding, Installation, ok, problem, warning

_SEMANTIC_MODULES = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")


async def skills(installation: Installation) -> list[Finding]:
    return await anyio.to_thread.run_sync(_read_all, installation)


def _read_all(installation: Installation) -> list[Finding]:
    workspace = installation.caller.workspace
    counts: Counter[Kind] = Counter()
    skipped = []
    for kind in ("skill", "doc"):
        listing = SourceListing(kind, workspace, installation.config.skills)
        skipped += listing.skipped
        for source in listing.sources.values():
            try:
                is_hidden = document.load(source.path).is_hidden
            except document.Unreadable as reason:
                skipped.append(Skipped(source.path, str(reason)))
                continue
            is_of_manual = kind == "doc" and source.namespace == "solar"
            if not (is_hidden or is_of_manual):
                counts[kind] += 1
    summary = f"Found {_counted(counts['skill'], 'skill')} for {workspace}"
    if counts["doc"]:
        summary += f", and {_counted(counts['doc'], 'document')} in its core/docs"
    if not counts["skill"]:
        summary += ". Skills are optional"
    warnings = [warning("skills", f"Skipped {file.path}", file.reason) for file in dict.fromkeys(skipped)]
    return [ok("skills", summary), *warnings]


def _counted(count: int, noun: str) -> str:
    if count == 0:
        return f"no {noun}s"
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


async def semantic(installation: Installation) -> list[Finding]:
    """Check that the model loads. This also downloads it, in the user's shell, so that no client's server has to."""
    if not installation.config.skills.semantic:
        return []
    if not all(map(find_spec, _SEMANTIC_MODULES)):
        fix = "Install Solar again with it, as in `uv tool install '.[semantic]'`, or set skills.semantic = false."
        return [problem("semantic", "skills.semantic is on, but the extra is not installed.", fix)]
    from gateway.library import encoder

    model = installation.config.skills.semantic_model
    try:
        await anyio.to_thread.run_sync(lambda: encoder.load(model).encode("A trial."))
    except Exception as error:  # Three libraries are involved, and each has exceptions of its own.
        fix = "Check the network and skills.semantic_model. Until then, skills are searched by their words."
        first_line = str(error).partition("\n")[0]
        return [problem("semantic", f"{model} did not load: {first_line}", fix)]
    return [ok("semantic", f"{model} is loaded")]
