"""Reflections, requests and lessons."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("runs", sa.Column("operations", sa.Text))
    op.add_column("runs", sa.Column("stopped_by", sa.String(16)))
    op.add_column("rounds", sa.Column("task", sa.String(16)))
    op.add_column("rounds", sa.Column("cards", sa.JSON))
    op.add_column("rounds", sa.Column("reflection", sa.JSON))
    op.create_table(
        "requests",
        sa.Column("id", sa.String(16), primary_key=True),
        sa.Column("run", sa.String(16), sa.ForeignKey("runs.id"), nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("searches", sa.Integer, nullable=False),
        sa.Column("task", sa.String(16), nullable=False),
        sa.Column("parent", sa.String(16), sa.ForeignKey("rounds.id")),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("system", sa.Text, nullable=False),
        sa.Column("prompt", sa.Text, nullable=False),
        sa.Column("shown", sa.JSON, nullable=False),
        sa.Column("cards", sa.JSON, nullable=False),
        sa.Column("reply", sa.Text),
        sa.Column("cut_off", sa.Boolean),
        sa.Column("prompt_tokens", sa.Integer),
        sa.Column("reply_tokens", sa.Integer),
        sa.Column("cost_usd", sa.Float),
    )
    op.create_index("ix_requests_run", "requests", ["run"])
    op.create_table(
        "lessons",
        sa.Column("id", sa.String(16), primary_key=True),
        sa.Column("run", sa.String(16), sa.ForeignKey("runs.id"), nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_index("ix_lessons_run", "lessons", ["run"])
