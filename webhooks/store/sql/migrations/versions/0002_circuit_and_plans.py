"""The circuit's memory, plans of bulk changes, and accepted signatures.

It only adds, and rewrites no row, so processes of the version before can run on until they are restarted.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
ZERO = sa.text("0")


def upgrade() -> None:
    # Tables are changed in the order in which workers lock them.
    for column in (
        sa.Column("new_streak", sa.Integer(), server_default=ZERO, nullable=False),
        sa.Column("succeeded_at", sa.Double(), server_default=ZERO, nullable=False),
        sa.Column("failed_at", sa.Double(), server_default=ZERO, nullable=False),
        sa.Column("failure_took", sa.Double(), server_default=ZERO, nullable=False),
        sa.Column("last_reason", sa.Text()),
        sa.Column("last_status", sa.Integer()),
        sa.Column("catching_up", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("turn", sa.Integer(), server_default=ZERO, nullable=False),
        sa.Column("stalled_since", sa.Double()),
        sa.Column("unstarted_since", sa.Double()),
    ):
        op.add_column("hookline_gates", column)
    op.add_column("hookline_replays", sa.Column("plan_id", sa.BigInteger()))
    op.add_column("hookline_replays", sa.Column("position", sa.Integer(), server_default=ZERO, nullable=False))
    op.add_column("hookline_replays", sa.Column("worked_at", sa.Double(), server_default=ZERO, nullable=False))
    op.add_column("hookline_dead_letters", sa.Column("cause", sa.Text()))
    op.create_table(
        "hookline_plans",
        sa.Column("id", Serial, primary_key=True, autoincrement=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("findings", sa.Text()),
        sa.Column("applied", sa.Boolean(), server_default=sa.false(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "hookline_plan_batches",
        sa.Column("plan_id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("kind", Name, primary_key=True),
        sa.Column("position", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("ids", sa.Text(), nullable=False),
    )
    op.create_table(
        "hookline_signatures",
        sa.Column("digest", Name, primary_key=True),
        sa.Column("event_id", Name, nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
    op.create_index("hookline_signatures_expiry", "hookline_signatures", ["expires_at"])
