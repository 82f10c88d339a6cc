"""What waits for a person, and their yes or no to exactly what they were shown."""

from starlette.responses import Response

from gateway.console.page_request import PageRequest
from gateway.operations.approvals import ApprovalDecision, ApprovalDetail, PendingList


async def waiting(page_request: PageRequest) -> Response:
    listing = await page_request.call("approval.list", PendingList, cursor=page_request.query.get("cursor"))
    return await page_request.page("approvals.html", listing=listing)


async def review(page_request: PageRequest) -> Response:
    return await page_request.page(
        "approval.html", shown=await page_request.call("approval.show", ApprovalDetail, **page_request.path)
    )


async def approve(page_request: PageRequest) -> Response:
    decided = await _decide(page_request, "approval.grant")
    return page_request.redirect(f"/tasks/{decided.task.task_id}" if decided.task else "/approvals?done=approved")


async def deny(page_request: PageRequest) -> Response:
    decided = await _decide(page_request, "approval.deny")
    return page_request.redirect(f"/approvals?done={'drafted' if decided.task else 'denied'}")


async def _decide(page_request: PageRequest, operation: str) -> ApprovalDecision:
    return await page_request.call(
        operation, ApprovalDecision, id=page_request.path["id"], digest=(await page_request.form()).get("digest")
    )
