"""The tasks that deliver. Their messages carry only pointers into SQL."""

from tasks.app import app, worker
from tasks.base import AttemptFailed, Durable, run_here


@app.task(name="hookline.dispatch", base=Durable)
def dispatch(destination: str) -> int:
    """A wake-up, so losing or repeating it is harmless. Returns how many deliveries it started."""
    return worker().dispatchers[destination].run()


@app.task(name="hookline.deliver", base=Durable, autoretry_for=(AttemptFailed,), retry_backoff=True, max_retries=None)
def deliver(delivery_id: int, lease: int) -> str:
    """Every attempt after the first. The budget and the backoff are the destination's."""
    from webhooks import retrying
    from webhooks.store import policy, states

    _, courier, dispatchers = worker()
    if not (attempted := retrying.attempt(courier, dispatchers, delivery_id, lease)):
        return "lease lost"
    destination, result = attempted
    state, _ = policy.decide(destination, result.delivery, result.outcome, courier.gateway.database.now())
    if state not in (states.RETRYING, states.DEAD):
        return retrying.record(courier, dispatchers, destination, result)[0]
    failure = AttemptFailed(f"{destination.name}: {policy.label(result.outcome.reason, result.outcome.http_status)}")
    failure.destination, failure.result, failure.exhausted = destination, result, state == states.DEAD
    raise failure


@app.task(name="hookline.run_replay", base=Durable)
def run_replay(replay_id: int) -> None:
    from webhooks import replaying

    replaying.run(worker().gateway, replay_id, lambda: worker().courier.stopping, run_here)
