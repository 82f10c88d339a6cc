"""Landing, pushing and discarding a task's work. Each applies only to the commit that the review page showed."""

from starlette.responses import Response

from gateway.calls.call import Request
from gateway.console.page_request import PageRequest
from gateway.console.problems import WORK_CHANGED, PageRefused
from gateway.operations.approvals import ApprovalDecision, ApprovalDetail
from gateway.operations.tasks.landing import TaskDiscarded, TaskLanded
from gateway.operations.tasks.preview import LandingPreview
from shared.base.errors import Code
from shared.landing.records import LandingMethod

# The hint of such a refusal offers a reply only if the task's agent could mend it.
_MENDABLE_CODES = (Code.MERGE_CONFLICT, Code.CHECK_FAILED)
_OFFER_OF_A_REPLY = "To have its agent mend that"


async def land(page_request: PageRequest) -> Response:
    form = await page_request.read_form()
    try:
        landed = await _land(page_request, form, squash="squash" in form)
    except PageRefused as refused:
        reason, offer, _ = refused.problem.advice.partition(_OFFER_OF_A_REPLY)
        if refused.code not in _MENDABLE_CODES or not offer:
            raise
        preview = await require_shown_commit(page_request, form)
        response = await page_request.render("mend.html", task=preview, heading=refused.problem.heading, reason=reason)
        response.status_code = refused.problem.status
        return response
    return await _show_landed(page_request, landed)


async def open_pull_request(page_request: PageRequest) -> Response:
    """Show what a push would send, and ask. If a person has already agreed to exactly that, push it."""
    form = await page_request.read_form()
    try:
        landed = await _land(page_request, form, pr=True)
    except PageRefused as refused:
        if refused.code is not Code.APPROVAL_REQUIRED:
            raise
        shown = await page_request.call("approval.show", ApprovalDetail, id=refused.approval_id)
        return await page_request.render(
            "push.html", shown=shown, form=form, task_id=page_request.path_params["task_id"]
        )
    return await _show_landed(page_request, landed)


async def answer_push(page_request: PageRequest) -> Response:
    form = await page_request.read_form()
    approval = {"id": form.get("approval_id"), "digest": form.get("digest")}
    if form.get("answer") != "yes":
        await page_request.call("approval.deny", ApprovalDecision, **approval)
        return page_request.redirect(f"/tasks/{page_request.path_params['task_id']}/review")
    granted = await page_request.call("approval.grant", ApprovalDecision, **approval)
    return await _show_landed(page_request, await _land(page_request, form, pr=True, approval_id=granted.id))


async def _land(
    page_request: PageRequest,
    form: dict[str, str],
    *,
    squash: bool = False,
    pr: bool = False,
    approval_id: str | None = None,
) -> TaskLanded:
    arguments: dict[str, object] = {
        "task_id": page_request.path_params["task_id"],
        # An empty commit is refused. With none at all, whatever is on the branch would land.
        "commit": form.get("commit", ""),
        "anyway": "anyway" in form,
        "squash": squash,
        "pr": pr,
    }
    request = Request(operation="task.land", arguments=arguments, approval_id=approval_id)
    return await page_request.send(request, TaskLanded)


async def _show_landed(page_request: PageRequest, landed: TaskLanded) -> Response:
    notes = list(landed.notes)
    if landed.landed_commit:
        notes.insert(0, f"That branch is now at `{landed.landed_commit[:12]}`.")
    if landed.checked_again:
        notes.append("The check ran again on the combined result, and passed.")
    headings = {
        LandingMethod.PULL_REQUEST: "Its pull request is open",
        LandingMethod.UNCOMMITTED: "It has landed in your checkout, as uncommitted changes",
        LandingMethod.ALREADY_THERE: f"It was already on {landed.onto}",
    }
    heading = headings.get(landed.method, f"It has landed on {landed.onto}")
    return await page_request.render("done.html", heading=heading, notes=notes, address=landed.pull_request_url)


async def discard(page_request: PageRequest) -> Response:
    form = await page_request.read_form()
    preview = await require_shown_commit(page_request, form)
    discarded = await page_request.call(
        "task.discard", TaskDiscarded, task_id=preview.task_id, expected_row_version=form.get("row_version")
    )
    notes = [f"Its last commit is kept for 30 days, under `{discarded.kept_under}`."] if discarded.kept_under else []
    return await page_request.render("done.html", heading="It is discarded", notes=notes)


async def require_shown_commit(page_request: PageRequest, form: dict[str, str]) -> LandingPreview:
    """Refuse if the task's branch has moved since the form was shown. A commit made by hand changes no version."""
    task_id = page_request.path_params["task_id"]
    preview = await page_request.call("task.preview", LandingPreview, task_id=task_id, most_files=0)
    commit = preview.work.commit if preview.work else None
    if commit != form.get("commit"):
        raise PageRefused(WORK_CHANGED)
    return preview
