"""The approvals that wait for a person. A decision carries the digest of exactly what the person was shown."""

from starlette.responses import Response

from gateway.console.page_request import PageRequest
from gateway.operations.approvals import ApprovalDecision, ApprovalDetail, PendingList


async def list_waiting(page_request: PageRequest) -> Response:
    listing = await page_request.call("approval.list", PendingList, cursor=page_request.query.get("cursor"))
    return await page_request.render("approvals.html", listing=listing)


async def review(page_request: PageRequest) -> Response:
    detail = await page_request.call("approval.show", ApprovalDetail, **page_request.path_params)
    return await page_request.render("approval.html", shown=detail)


async def approve(page_request: PageRequest) -> Response:
    decided = await _decide(page_request, "approval.grant")
    return page_request.redirect(f"/tasks/{decided.task.task_id}" if decided.task else "/approvals?done=approved")


async def deny(page_request: PageRequest) -> Response:
    decided = await _decide(page_request, "approval.deny")
    return page_request.redirect(f"/approvals?done={'drafted' if decided.task else 'denied'}")


async def _decide(page_request: PageRequest, operation: str) -> ApprovalDecision:
    form = await page_request.read_form()
    return await page_request.call(
        operation, ApprovalDecision, id=page_request.path_params["id"], digest=form.get("digest")
    )
