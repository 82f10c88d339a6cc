"""The launch step that connects an agent to its model: through the proxy if it can, and with no key inside."""

from contextlib import ExitStack

from shared.installation.providers import MODEL_KEY_VARIABLES
from shared.processes.process_tree import RUN_VARIABLE
from worker.base.failure import Failure
from worker.logins.access import ModelAccess, ProxyRoute
from worker.logins.keys import ForwardedToken, HiddenKey
from worker.logins.loans import Loan, UsersCli
from worker.proxy.apis.base import CallRefused, RefusalKind
from worker.proxy.model_calls import CallBudget, ModelRelay, RunCredential
from worker.proxy.upstream import Upstream
from worker.run.plan import LaunchPlan

_REFUSALS_KEPT = 20


async def add(plan: LaunchPlan) -> None:
    access = plan.access
    if access is None:
        return
    _withhold_keys(plan, access)
    # Whatever runs outside the sandbox is no part of the run, and is not ended with it.
    outside = {name: value for name, value in plan.users_variables.items() if name != RUN_VARIABLE}
    note_secret = plan.workplace.secrets.add_login
    credential: RunCredential | None = None
    placeholder = None
    login = access.other_login or plan.provider.login
    if access.key is not None:
        credential = HiddenKey(access.key, outside, note_secret)
        placeholder = credential.placeholder
    elif access.token is not None:
        credential = ForwardedToken(access.token)
    elif access.uses_stored_login and login is not None:
        cli = UsersCli(plan.program, outside, plan.workplace.home.login_lock(plan.workplace.spec.provider))
        stack = plan.stack.enter_context(ExitStack())
        credential = plan.loan = Loan(login, cli, plan.workplace.scratch, stack, note_secret)
        await plan.loan.renew()
        if plan.loan.has_expired:
            message = f"Its login has expired, and its CLI could not refresh it.\n{plan.provider.login_advice}"
            raise Failure("provider_authentication", message)
    if access.endpoint is not None and credential is not None:
        assert plan.network is not None
        plan.route = ProxyRoute(plan.network.url, placeholder)
        if plan.budget is not None:
            _relay_calls(plan, access, credential, plan.budget)


def _withhold_keys(plan: LaunchPlan, access: ModelAccess) -> None:
    """Remove the variables that hold a model's key: those that are known by name, and any other with the same value."""
    names = set(access.withheld)
    if access.endpoint is not None:
        names.update(MODEL_KEY_VARIABLES)
    key = access.key.value if access.key else None
    plan.variables = {
        name: value for name, value in plan.variables.items() if name not in names and not (key and value == key)
    }


def _relay_calls(plan: LaunchPlan, access: ModelAccess, credential: RunCredential, budget: CallBudget) -> None:
    assert access.endpoint is not None
    assert plan.network is not None
    guard = plan.workplace.secrets

    async def screen(body: bytes) -> None:
        plan.provider.has_called_proxy = True
        exposure = await guard.check(body, "A request to its model")
        if exposure is not None:
            raise CallRefused(RefusalKind.STOP, exposure.message)

    def note_refusal(refusal: CallRefused) -> None:
        if refusal.message in plan.refusal_reasons or len(plan.refusal_reasons) >= _REFUSALS_KEPT:
            return
        plan.refusal_reasons.append(refusal.message)
        if refusal.kind in (RefusalKind.POLICY, RefusalKind.UNAVAILABLE):
            plan.provider.output.remark(f"A call to the model did not go through. {refusal.message}\n")

    def note_status(status: int, retry_after_seconds: int | None) -> None:
        failure = plan.provider.on_model_status(status, retry_after_seconds)
        if failure is not None:
            plan.provider.fatal_failure = failure
            raise CallRefused(RefusalKind.STOP, failure.message)

    upstream = Upstream(access.endpoint, plan.network.dialer)
    plan.stack.push_async_callback(upstream.aclose)
    plan.network.proxy.tunnels.model_address = upstream.address
    plan.network.proxy.model = ModelRelay(
        access.endpoint,
        upstream,
        credential,
        budget,
        screen=screen,
        on_refusal=note_refusal,
        on_status=note_status,
        allows_search=plan.workplace.spec.web_search,
    )
