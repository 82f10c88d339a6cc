"""Checks of the skills, and of the model that searches them by meaning."""

from importlib.util import find_spec

import anyio

from gateway.library import document
from gateway.library.sources import Skipped, SourceListing
from gateway.setup.doctor.findings import Finding, Installation, ok, problem, warning

_EXTRA = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")


async def skills(subject: Installation) -> list[Finding]:
    return await anyio.to_thread.run_sync(_read_all, subject)


def _read_all(subject: Installation) -> list[Finding]:
    counts, skipped = [], []
    for kind in ("skill", "doc"):
        listing = SourceListing(kind, subject.caller.workspace, subject.config.skills)
        skipped += listing.skipped
        count = 0
        for source in listing.sources.values():
            try:
                count += not document.load(source.path).is_hidden
            except document.Unreadable as reason:
                skipped.append(Skipped(source.path, str(reason)))
        counts.append(f"{count:,} {kind}{'' if count == 1 else 's'}")
    found = ok("skills", f"{' and '.join(counts)} for {subject.caller.workspace}")
    return [found, *(warning("skills", f"Skipped {one.path}", one.reason) for one in dict.fromkeys(skipped))]


async def semantic(subject: Installation) -> list[Finding]:
    """Also fetches the model, here in the user's shell, so that no client's server has to."""
    if not subject.config.skills.semantic:
        return []
    if not all(map(find_spec, _EXTRA)):
        fix = "Install Solar again with it, as in `uv tool install '.[semantic]'`, or set skills.semantic = false."
        return [problem("semantic", "skills.semantic is on, but the extra is not installed.", fix)]
    from gateway.library import encoder

    model = subject.config.skills.semantic_model
    try:
        await anyio.to_thread.run_sync(lambda: encoder.load(model).encode("A trial."))
    except Exception as error:  # Three libraries, each with exceptions of its own.
        fix = "Check the network and skills.semantic_model. Until then, skills are searched by their words."
        return [problem("semantic", f"{model} did not load: {str(error).partition(chr(10))[0]}", fix)]
    return [ok("semantic", f"{model} is loaded")]
