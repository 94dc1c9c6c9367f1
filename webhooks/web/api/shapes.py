"""What the API's requests look like."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, structs

from config import units, values
from webhooks.planning import Action
from webhooks.store import selection
from webhooks.store.reports.jobs import Replay
from webhooks.store.selection import Selection

Text = Annotated[str, Meta(min_length=1, max_length=1000)]
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
Time = Annotated[str, Meta(description="ISO 8601, or an age.", examples=["2h", "2030-01-31T09:00:00Z"])]
Rate = Annotated[str, Meta(examples=["50/s"])]
Duration = (
    Annotated[str, Meta(examples=["10m"])] | Annotated[float, Meta(ge=0, le=units.LONGEST, description="Seconds.")]
)
Limit = Annotated[int, Meta(ge=1, le=1000)]
Id = Annotated[int, Meta(ge=1, le=2**53)]


class Strict(Struct, forbid_unknown_fields=True):
    """A misspelt filter must not widen a selection."""


class Paging(Strict):
    limit: Limit = 50
    cursor: Text | None = None


class Filters(Strict):
    destination: Text | None = None
    source: Text | None = None
    type: Text | None = None
    reason: Text | None = None
    http_status: Annotated[int, Meta(ge=100, le=999)] | None = None
    search: Text | None = None
    since: Time | None = None
    until: Time | None = None

    def chosen(self) -> Selection:
        return selection.read(**{n: v for n, v in structs.asdict(self).items() if n in Selection.__struct_fields__})


class PagedFilters(Filters):
    limit: Limit = 50
    cursor: Text | None = None


class ExportFilters(Filters):
    all: bool = False


class Chosen(ExportFilters):
    """Give ids, filters or `all`. With `dry_run`, only the count comes back."""

    ids: list[Text | int] = msgspec.field(default_factory=list)
    dry_run: bool = False


class Move(Chosen, kw_only=True):
    to: Name


class ReplayLetters(Chosen):
    to: Name | None = None
    rate: Rate | None = None


class ReplayEvents(ReplayLetters):
    again: bool = False


class MakePlan(ExportFilters, kw_only=True):
    action: Action
    ids: list[Text | int] = msgspec.field(default_factory=list)
    to: Name | None = None


class ApplyPlan(Strict):
    """Both are for replays."""

    rate: Rate | None = None
    again: bool = False


class Pace(Strict):
    rate: Rate | None = None


class BySource(Strict):
    source: Name | None = None


class RefusedQuery(Paging):
    source: Name | None = None


class ExpectationQuery(RefusedQuery):
    state: Literal["waiting", "arrived", "overdue", "late"] | None = None


class Publish(Strict):
    source: Name
    body: msgspec.Raw  # any JSON, kept byte for byte
    type: Text | None = None
    delay: Duration = 0
    idempotency_key: Text | int | None = None


class Expect(Strict):
    source: Name
    key: Text | int
    within: Duration
    type: Text | None = None


class Count(Struct):
    count: int


class Started(Struct):
    count: int
    replay: Replay | None = None  # none after a dry run


def seconds(name: str, value: str | float) -> float:
    return (values.given(name, units.duration, value) or 0) if isinstance(value, str) else value
