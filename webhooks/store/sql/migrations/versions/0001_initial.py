"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "hookline_actions",
        sa.Column("id", Serial, autoincrement=True, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("count", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "hookline_attempts",
        sa.Column("delivery_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("destination", sa.Text(), nullable=False),
        sa.Column("replay_id", sa.BigInteger(), nullable=True),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("duration", sa.Double(), nullable=False),
        sa.Column("waited", sa.Double(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("http_status", sa.Integer(), nullable=True),
        sa.Column("response_headers", sa.LargeBinary(), nullable=True),
        sa.Column("response_body", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("delivery_id", "number"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "hookline_counts",
        sa.Column("minute", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("metric", Name, autoincrement=False, nullable=False),
        sa.Column("subject", Name, autoincrement=False, nullable=False),
        sa.Column("value", sa.BigInteger(), nullable=False),
        sa.Column("last_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("minute", "metric", "subject"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "hookline_dead_letters",
        sa.Column("id", Serial, autoincrement=True, nullable=False),
        sa.Column("state", Name, nullable=False),
        sa.Column("delivery_id", sa.BigInteger(), nullable=True),
        sa.Column("event_id", Name, nullable=True),
        sa.Column("source", Name, nullable=True),
        sa.Column("type", sa.Text(), nullable=True),
        sa.Column("destination", Name, nullable=True),
        sa.Column("reason", Name, nullable=False),
        sa.Column("http_status", sa.Integer(), nullable=True),
        sa.Column("failed_at", sa.Double(), nullable=False),
        sa.Column("closed_at", sa.Double(), nullable=True),
        sa.Column("replay_id", sa.BigInteger(), nullable=True),
        sa.Column("task", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("hookline_dead_letters_arrival", "hookline_dead_letters", ["state", "delivery_id"])
    op.create_index("hookline_dead_letters_event", "hookline_dead_letters", ["event_id"])
    op.create_index(
        "hookline_dead_letters_groups",
        "hookline_dead_letters",
        ["state", "destination", "reason", "http_status", "failed_at", "type"],
    )
    op.create_index("hookline_dead_letters_state", "hookline_dead_letters", ["state", "id"])
    op.create_table(
        "hookline_deliveries",
        sa.Column("id", Serial, autoincrement=True, nullable=False),
        sa.Column("event_id", Name, nullable=False),
        sa.Column("source", Name, nullable=False),
        sa.Column("destination", Name, nullable=False),
        sa.Column("state", Name, nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("ready_at", sa.Double(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("undecided", sa.Boolean(), nullable=False),
        sa.Column("order_key", Name, nullable=True),
        sa.Column("replay_id", sa.BigInteger(), nullable=True),
        sa.Column("attempts", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("tries", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("generation", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("lease", sa.BigInteger(), nullable=True),
        sa.Column("started_at", sa.Double(), nullable=True),
        sa.Column("first_at", sa.Double(), nullable=True),
        sa.Column("ack", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("http_status", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("hookline_deliveries_event", "hookline_deliveries", ["event_id"])
    op.create_index(
        "hookline_deliveries_order",
        "hookline_deliveries",
        ["order_key", "id"],
        sqlite_where=sa.text("order_key IS NOT NULL"),
        postgresql_where=sa.text("order_key IS NOT NULL"),
    )
    op.create_index("hookline_deliveries_queue", "hookline_deliveries", ["state", "destination", "due_at", "id"])
    op.create_index(
        "hookline_deliveries_replay",
        "hookline_deliveries",
        ["replay_id", "state"],
        sqlite_where=sa.text("replay_id IS NOT NULL"),
        postgresql_where=sa.text("replay_id IS NOT NULL"),
    )
    op.create_table(
        "hookline_events",
        sa.Column("id", Name, autoincrement=False, nullable=False),
        sa.Column("source", Name, nullable=False),
        sa.Column("type", sa.Text(), nullable=True),
        sa.Column("provider_id", sa.Text(), nullable=True),
        sa.Column("dedupe_key", Name, nullable=True),
        sa.Column("correlation", Name, nullable=True),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("routes", sa.Integer(), nullable=False),
        sa.Column("duplicates", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("erased_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "hookline_events_correlation",
        "hookline_events",
        ["correlation", "id"],
        sqlite_where=sa.text("correlation IS NOT NULL"),
        postgresql_where=sa.text("correlation IS NOT NULL"),
    )
    op.create_index(
        "hookline_events_dedupe",
        "hookline_events",
        ["dedupe_key"],
        unique=True,
        sqlite_where=sa.text("dedupe_key IS NOT NULL"),
        postgresql_where=sa.text("dedupe_key IS NOT NULL"),
    )
    op.create_table(
        "hookline_expectations",
        sa.Column("id", Serial, autoincrement=True, nullable=False),
        sa.Column("source", Name, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("correlation", Name, nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("state", Name, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("deadline", sa.Double(), nullable=False),
        sa.Column("event_id", Name, nullable=True),
        sa.Column("delay", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "hookline_expectations_delay",
        "hookline_expectations",
        ["delay", "source"],
        sqlite_where=sa.text("delay IS NOT NULL"),
        postgresql_where=sa.text("delay IS NOT NULL"),
    )
    op.create_index("hookline_expectations_due", "hookline_expectations", ["state", "deadline"])
    op.create_index("hookline_expectations_key", "hookline_expectations", ["correlation", "type"], unique=True)
    op.create_index("hookline_expectations_source", "hookline_expectations", ["source", "state", "id"])
    op.create_table(
        "hookline_gates",
        sa.Column("name", Name, autoincrement=False, nullable=False),
        sa.Column("paused", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("streak", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("opened_at", sa.Double(), nullable=True),
        sa.Column("probe_at", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("ramp_from", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("tokens", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("tokens_at", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("catch_up_rate", sa.Double(), nullable=True),
        sa.Column("failing_since", sa.Double(), nullable=True),
        sa.Column("failing_told", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("hastening", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "hookline_marks",
        sa.Column("name", Name, autoincrement=False, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "hookline_notices",
        sa.Column("type", Name, autoincrement=False, nullable=False),
        sa.Column("subject", Name, autoincrement=False, nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.Column("data", sa.Text(), nullable=False),
        sa.Column("first_at", sa.Double(), nullable=False),
        sa.Column("last_at", sa.Double(), nullable=False),
        sa.Column("quiet_until", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("sent", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.PrimaryKeyConstraint("type", "subject"),
    )
    op.create_table(
        "hookline_payloads",
        sa.Column("event_id", Name, autoincrement=False, nullable=False),
        sa.Column("method", sa.Text(), nullable=False),
        sa.Column("query", sa.Text(), nullable=False),
        sa.Column("headers", sa.Text(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("event_id"),
    )
    op.create_table(
        "hookline_refused",
        sa.Column("id", Serial, autoincrement=True, nullable=False),
        sa.Column("event_id", Name, nullable=False),
        sa.Column("source", Name, nullable=False),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("running_size", sa.BigInteger(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=True),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("method", sa.Text(), nullable=False),
        sa.Column("query", sa.Text(), nullable=False),
        sa.Column("headers", sa.Text(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("hookline_refused_source", "hookline_refused", ["source", "running_size"])
    op.create_table(
        "hookline_replays",
        sa.Column("id", Serial, autoincrement=True, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("selection", sa.Text(), nullable=False),
        sa.Column("highest", sa.Text(), nullable=False),
        sa.Column("to", sa.Text(), nullable=True),
        sa.Column("rate", sa.Double(), nullable=True),
        sa.Column("again", sa.Boolean(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("state", Name, nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.Column("cursor", sa.Text(), nullable=True),
        sa.Column("exhausted", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("queued", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("delivered", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("failed", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("skipped", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("trials", sa.Text(), server_default=sa.text("'{}'"), nullable=False),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("next_at", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("lease_until", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("hookline_replays_state", "hookline_replays", ["state"])
    if op.get_bind().dialect.name == "postgresql":
        _tune_postgresql()


def _tune_postgresql() -> None:
    # The queue's index fills with dead entries, which claims must step over, however large the table is.
    sooner = "autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000"
    op.execute(f"ALTER TABLE hookline_deliveries SET ({sooner})")
    # The default compression costs more than the rest of storing an event.
    has_lz4 = "SELECT 1 FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)"
    method = "COMPRESSION lz4" if op.get_bind().exec_driver_sql(has_lz4).first() else "STORAGE EXTERNAL"
    op.execute(f"ALTER TABLE hookline_payloads ALTER body SET {method}")
