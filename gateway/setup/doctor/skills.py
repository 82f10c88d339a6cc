"""Checks of the skills, and of the model that searches them by meaning."""

from importlib.util import find_spec

import anyio

from gateway.library import document
from gateway.library.sources import Skipped, SourceListing
from gateway.setup.doctor.findings import Finding, Installation, ok, problem, warning

_SEMANTIC_MODULES = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")


async def skills(installation: Installation) -> list[Finding]:
    return await anyio.to_thread.run_sync(_read_all, installation)


def _read_all(installation: Installation) -> list[Finding]:
    counts = []
    skipped = []
    for kind in ("skill", "doc"):
        listing = SourceListing(kind, installation.caller.workspace, installation.config.skills)
        skipped += listing.skipped
        count = 0
        for source in listing.sources.values():
            try:
                if not document.load(source.path).is_hidden:
                    count += 1
            except document.Unreadable as reason:
                skipped.append(Skipped(source.path, str(reason)))
        noun = kind if count == 1 else f"{kind}s"
        counts.append(f"{count:,} {noun}")
    summary = ok("skills", f"{' and '.join(counts)} for {installation.caller.workspace}")
    warnings = [warning("skills", f"Skipped {file.path}", file.reason) for file in dict.fromkeys(skipped)]
    return [summary, *warnings]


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
