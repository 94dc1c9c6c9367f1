"""The two steps of any bulk operation as two requests, so that a program can look at the count between them."""

from typing import Annotated, Literal

from webhooks.model.errors import Misuse
from webhooks.operations import plans
from webhooks.operations.declaring import REQUIRED, Operation, bulk_actions
from webhooks.operations.inputs import Elsewhere, Id, Rate, Selection, Typed
from webhooks.operations.replays import Started
from webhooks.runtime import Runtime

_ACTIONS = bulk_actions()
Action = Annotated[str, Typed(Literal[tuple(_ACTIONS)])]


def make_plan(runtime: Runtime, action: Action, chosen: Selection, to: Elsewhere = None) -> plans.Plan:
    """Count what a bulk change would change, and keep that for a day."""
    operation = _ACTIONS[action]
    defaults = {one.name: one.default for one in operation.inputs}
    if ("to" not in defaults) if to else (defaults.get("to") is REQUIRED):
        raise Misuse("A move needs `to`, and only a move or a replay can have it.")
    return operation.plan(runtime, chosen, **({"to": to} if to else {}))


def apply_plan(runtime: Runtime, actor: str, id: Id, rate: Rate = None, again: bool = False) -> Started:
    """Change what the plan counted, and nothing else."""
    plan = plans.load(runtime, id)
    if plan.verb != "replay" and (rate or again):
        raise Misuse("Only a replay takes `rate` or `again`.")
    result = _ACTIONS[plan.action].apply(plan, {"runtime": runtime, "actor": actor, "rate": rate, "again": again})
    return result if isinstance(result, Started) else Started(result.count)


OPERATIONS = [
    Operation(command=None, route="POST /plans", role="admin", run=make_plan),
    Operation(command=None, route="POST /plans/{id}/apply", role="admin", run=apply_plan),
]
