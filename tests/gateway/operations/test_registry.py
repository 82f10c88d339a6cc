"""Which roles each operation is offered to."""

import pytest

from gateway.calls.call import Role
from gateway.operations import registry
from shared.spend.remote.route import RequiredCredential
from shared.spend.remote.routes import ROUTES


@pytest.mark.parametrize("role", [Role.TEAM_MEMBER, Role.TEAM_ADMIN])
def test_a_team_is_offered_the_ledger_and_nothing_of_the_machine(role):
    offered = registry.offered_to(role)
    assert len(offered) > 40
    assert all(operation.is_forwarded or operation.name.startswith("ledger.") for operation in offered)
    assert registry.find("task.create", role) is None
    assert registry.find("approval.grant", role) is None


def test_each_route_leads_to_an_operation_that_its_callers_are_offered():
    for route in ROUTES.values():
        assert registry.find(route.operation, Role.TEAM_ADMIN) is not None, route.name
        if route.needs is not RequiredCredential.ADMIN:
            assert registry.find(route.operation, Role.TEAM_MEMBER) is not None, route.name


def test_only_an_admin_of_a_team_is_offered_a_change_to_its_limits():
    for name in ("budget.set", "prices.set", "key.create", "team.invite"):
        assert registry.find(name, Role.TEAM_MEMBER) is None


def test_a_client_is_offered_less_than_the_operator():
    client, operator = ({found.name for found in registry.offered_to(role)} for role in (Role.CLIENT, Role.OPERATOR))
    assert client < operator
    assert {"task.create", "budget_check"} <= client
    assert not {"budget.set", "approval.grant", "ledger.ingest"} & client
