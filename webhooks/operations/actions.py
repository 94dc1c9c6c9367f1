"""The record of what operators did."""

from webhooks.operations.declaring import operation
from webhooks.operations.inputs import Limit, Text
from webhooks.runtime import Runtime
from webhooks.store.reports import activity
from webhooks.store.reports.paging import Page


@operation("actions", "GET /actions", "read")
def list_actions(runtime: Runtime, limit: Limit = 50, cursor: Text | None = None) -> Page[activity.Action]:
    """Show who replayed, discarded or erased what, and when."""
    return runtime.database.query(activity.list_actions, limit, cursor)
