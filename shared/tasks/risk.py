"""Whether a task needs a person. It is low risk only if both its CLI and the operating system hold it to reading."""

from msgspec import Struct

from shared.base import money, paths
from shared.installation.providers import RECORDS, SHELL, ProviderName
from shared.records.workers import RunSite
from shared.tasks.model import Risk
from shared.tasks.spec import READER_PROFILES, RunProfile, Spec


class Assessment(Struct, frozen=True):
    risk: Risk
    risk_reason: str
    # Whether it is to run in the sandbox. One that is, never runs outside it.
    sandboxed: bool
    cap_nanodollars: int | None


def assess(spec: Spec, workspace: str, site: RunSite) -> Assessment:
    if spec.provider == SHELL:
        return Assessment("high", "A shell script can do anything.", False, None)
    cap = money.nanodollars(spec.budget_usd or site.config.task_budget_usd)
    if spec.profile is RunProfile.UNRESTRICTED:
        return Assessment("high", "It declares no access, so nothing confines it. `ask` would.", False, cap)
    if site.machine.sandbox_problem is not None:
        return Assessment("high", f"No sandbox works. {site.machine.sandbox_problem}", False, cap)
    if spec.profile not in READER_PROFILES:
        return Assessment("high", "It writes.", True, cap)
    providers = (spec.provider, *(reviewer.provider for reviewer in spec.reviewers))
    read = () if spec.profile is RunProfile.TEXT_REVIEW else (spec.folder, *spec.scopes)
    doubts = [*(_doubt_about(name, site) for name in providers), *(_exposure(path, workspace, site) for path in read)]
    if reason := next(filter(None, doubts), None) or _reach(spec, site) or _expense(spec, site):
        return Assessment("high", reason, True, cap)
    return Assessment("low", "The sandbox holds it to reading inside the workspace.", True, cap)


def _reach(spec: Spec, site: RunSite) -> str | None:
    """What takes a reader beyond a private copy of its project."""
    if spec.setup:
        return "It runs a setup command, which can reach the network."
    if spec.uncopied:
        return "Part of its folder is too large to copy, so the secrets in that part cannot be hidden."
    if spec.repository and paths.is_personal(spec.repository, site.machine.user_home):
        return "Its repository is one of the home folder's personal folders."
    return None


def _expense(spec: Spec, site: RunSite) -> str | None:
    most = min(site.config.unattended_task_usd, site.config.unattended_daily_usd)
    if most and (spec.budget_usd or 0) <= most:
        return None
    return f"Its budget is above the {money.in_words(money.nanodollars(most))} that a run may cost without consent."


def _doubt_about(provider: ProviderName, site: RunSite) -> str | None:
    record = RECORDS[provider]
    if not record.is_verified and not site.config.provider(provider).trust_unverified:
        return f"The provider {provider} is unverified. providers.{provider}.trust_unverified in config.toml trusts it."
    for caveat in record.caveats:
        if caveat.applies_to(site.machine):
            return caveat.reason
    return None


def _exposure(path: str, workspace: str, site: RunSite) -> str | None:
    # A client that was started in / has no project at all.
    if workspace == "/" or not paths.is_within(path, workspace):
        return "It reads outside the workspace."
    if paths.is_personal(path, site.machine.user_home):
        return "It reads the home folder, or one of its personal folders."
    if paths.is_within(path.casefold(), site.machine.solar_home.casefold()):
        return "It reads Solar's own data."
    if any(map(paths.is_hidden_name, path.removeprefix(workspace).split("/"))):
        return "It reads secrets or agent settings."
    if ".git" in path.casefold().split("/"):
        return "It reads git's own files."
    return None
