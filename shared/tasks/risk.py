"""Whether a task needs a person's consent. It is low risk only if both its CLI and the OS restrict it to reading."""

from msgspec import Struct

from shared.base import money, paths
from shared.installation.providers import SHELL, UNREADABLE_API_REASON, ProviderName
from shared.records.workers import RunSite
from shared.tasks import hosts
from shared.tasks.model import Risk
from shared.tasks.spec import READER_PROFILES, RunProfile, Spec

OPEN_NETWORK_REASON = "Its hosts include *, so it has the whole network."


class Assessment(Struct, frozen=True):
    risk: Risk
    risk_reason: str
    # Whether the task is to run in the sandbox. If so, it never runs outside it.
    sandboxed: bool
    cap_nanodollars: int | None
    sealed: bool = False


def assess(spec: Spec, workspace: str, site: RunSite) -> Assessment:
    if spec.provider == SHELL:
        return Assessment("high", "A shell script can do anything.", sandboxed=False, cap_nanodollars=None)
    cap = money.nanodollars(spec.budget_usd or site.config.task_budget_usd)
    if spec.profile is RunProfile.UNRESTRICTED:
        return Assessment(
            "high", "It declares no access, so nothing confines it. `ask` would.", sandboxed=False, cap_nanodollars=cap
        )
    if site.machine.sandbox_problem is not None:
        problem = f"No sandbox works. {site.machine.sandbox_problem}"
        return Assessment("high", problem, sandboxed=False, cap_nanodollars=cap)
    not_sealed = why_not_sealed(spec, site)
    only_reads = spec.profile in READER_PROFILES and not spec.rivals
    reason = _reader_risk(spec, workspace, site) if only_reads else "It writes."
    risk: Risk = "high" if reason else "low"
    reason = reason or "The sandbox holds it to reading inside the workspace."
    if not_sealed:
        reason += f" It is not sealed: {not_sealed}"
    return Assessment(risk, reason, sandboxed=True, cap_nanodollars=cap, sealed=not_sealed is None)


def why_not_sealed(spec: Spec, site: RunSite) -> str | None:
    """Return why a task that runs in the sandbox would not be sealed there, or None if it would be."""
    if hosts.ANY in spec.allowed_hosts(sandboxed=True):
        return OPEN_NETWORK_REASON
    for provider in spec.providers:
        if provider != SHELL and provider not in site.config.agents:
            return f"config.toml no longer has providers.{provider}, which it names."
        if not site.config.record(provider).has_readable_api:
            return UNREADABLE_API_REASON
        if provider in site.machine.unsealed:
            return site.machine.unsealed[provider]
    return None


def _reader_risk(spec: Spec, workspace: str, site: RunSite) -> str | None:
    """Return the first reason why a sandboxed task that only reads still needs consent, if there is one."""
    reasons = [_provider_risk(provider, site) for provider in spec.providers]
    if spec.profile is not RunProfile.TEXT_REVIEW:
        reasons += [_path_risk(path, workspace, site) for path in (spec.folder, *spec.scopes)]
    return next(filter(None, reasons), None) or _reach_risk(spec, site) or _budget_risk(spec, site)


def _reach_risk(spec: Spec, site: RunSite) -> str | None:
    """Return how a reader would reach beyond a private copy of its project, if it would."""
    if spec.hosts:
        return "It can send what it reads to other hosts."
    if spec.web_search:
        return "It can send what it reads to a search engine."
    if spec.setup and why_not_sealed(spec, site):
        return "It runs a setup command."
    if spec.only_if and why_not_sealed(spec, site):
        return "It runs an only_if command."
    if spec.uncopied:
        return "Part of its folder is too large to copy, so the secrets in that part cannot be hidden."
    if spec.repository and paths.is_personal(spec.repository, site.machine.user_home):
        return "Its repository is one of the home folder's personal folders."
    return None


def _budget_risk(spec: Spec, site: RunSite) -> str | None:
    limit_usd = site.config.unattended_limit_usd
    if limit_usd and (spec.budget_usd or 0) <= limit_usd:
        return None
    limit = money.in_words(money.nanodollars(limit_usd))
    return f"Its budget is above the {limit} that a run may cost without consent."


def _provider_risk(provider: ProviderName, site: RunSite) -> str | None:
    record = site.config.record(provider)
    if not record.is_verified and not site.config.provider(provider).trust_unverified:
        return f"The provider {provider} is unverified. providers.{provider}.trust_unverified in config.toml trusts it."
    for caveat in record.caveats:
        if caveat.applies_to(site.machine):
            return caveat.reason
    return None


def _path_risk(path: str, workspace: str, site: RunSite) -> str | None:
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
