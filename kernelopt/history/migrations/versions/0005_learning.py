"""Learned cards, and what directs a batch's rounds."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "cards",
        sa.Column("id", sa.String(16), nullable=False),
        sa.Column("kind", sa.String(16), nullable=False),
        sa.Column("vendor", sa.String(32), nullable=False),
        sa.Column("language", sa.String(32), nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("title", "advice", "cause")),
        *(
            sa.Column(name, sa.JSON, nullable=False)
            for name in ("symptoms", "operations", "example", "rounds")
        ),
        sa.Column("operators", sa.Integer, nullable=False),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("note", sa.Text, nullable=False),
        sa.Column("changed", sa.DateTime, nullable=False),
        sa.Column("counted_from", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_cards"),
    )
    op.create_table(
        "showings",
        sa.Column("card", sa.String(16), nullable=False),
        sa.Column("round", sa.String(16), nullable=False),
        sa.PrimaryKeyConstraint("card", "round", name="pk_showings"),
        sa.ForeignKeyConstraint(["round"], ["rounds.id"], name="fk_showings_round"),
    )
    op.add_column("jobs", sa.Column("promise", sa.Float))
    op.add_column("jobs", sa.Column("idle_rounds", sa.Integer))
    op.add_column("jobs", sa.Column("circumstances", sa.String(16)))
