from functools import partial

import pytest

from shared.installation.config import Config
from shared.installation.machine import Machine
from shared.installation.providers import RECORDS, ProviderRecord
from shared.records.workers import RunSite
from shared.tasks import risk
from shared.tasks.spec import AccessPolicy, Review, Reviewer, Spec

READ = AccessPolicy("read")


def level(folder, workspace=None, provider="claude", machine=None, **fields):
    site = RunSite(Machine("/home/u", "/home/u/work/data", **{"sandbox": "bubblewrap"} | (machine or {})), Config())
    return risk.assess(
        Spec(provider, folder, "normal", 1, **fields or {"access_policy": READ}), workspace or folder, site
    ).risk


@pytest.mark.parametrize("folder", ["/home/u/work", "/home/u/Documents/thesis", "/srv/app", "/home/user2"])
def test_reading_a_project_is_low_risk(folder):
    assert level(folder) == level(f"{folder}/src", folder) == level(folder, review=Review("c")) == "low"


@pytest.mark.parametrize(
    "folder",
    [
        "/",
        "/home",
        "/home/u",
        "/home/u/.ssh",
        "/home/u/.config/x",
        "/home/u/Documents",
        "/home/u/documents",
        "/home/u/work/data/runs",
        "/srv/app/.git",
        "/srv/app/.git/modules",
    ],
)
def test_no_workspace_makes_these_low_risk(folder):
    assert level(folder) == "high"


def test_everything_that_is_read_must_lie_in_the_workspace():
    assert level("/srv/app2", "/srv/app") == level("/srv/app", "/") == level("/srv/app/.aws", "/srv/app") == "high"
    assert level("/srv/app", access_policy=AccessPolicy("read", ("/srv/app", "/srv/other"))) == "high"
    assert level("/srv/other", "/srv/app", review=Review("c")) == "high"


def test_low_risk_needs_both_layers_for_every_provider_involved():
    assert level("/srv/app", machine={"sandbox_problem": "None."}) == "high"
    assert level("/srv/app", provider="codex", machine={"sandbox": "seatbelt"}) == "high"
    assert level("/srv/app", provider="gemini", machine={"has_gemini_policies": True}) == "high"
    assert level("/srv/app", provider="shell") == level("/srv/app", provider="agy") == "high"
    assert level("/srv/app", review=Review("c", reviewers=(Reviewer("k", "t", "i", "agent"),))) == "high"
    assert level("/srv/app", worktree=True) == level("/srv/app", model="m") == "high"


def test_a_new_provider_is_not_trusted_unless_its_record_says_that_it_is_verified(monkeypatch):
    record = ProviderRecord(name="claude", program="claude", vendor="anthropic")
    monkeypatch.setitem(RECORDS, "claude", record)
    assert level("/srv/app") == "high"


def test_a_reader_is_high_risk_with_a_way_out_or_with_a_command_and_no_seal():
    unsealed = {"unsealed": {"claude": "Its login."}}
    reader = partial(level, "/srv/app", access_policy=READ)
    assert reader(hosts=("pypi.org",)) == reader(web_search=True) == reader(setup="make", machine=unsealed) == "high"
    assert reader(setup="make") == reader(machine=unsealed) == "low"


def test_an_agent_that_has_left_the_settings_is_named():
    spec = Spec("mine", "/p", priority="normal", timeout_seconds=60, worktree=True)
    site = RunSite(Machine("/home/u", "/data", sandbox="bubblewrap"), Config())
    assert "no longer has providers.mine" in risk.assess(spec, "/p", site).risk_reason
