"""Runs, rounds and trials."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("id", sa.String(16), primary_key=True),
        sa.Column("operator", sa.Text, nullable=False),
        sa.Column("operator_path", sa.Text, nullable=False),
        sa.Column("operator_source", sa.Text, nullable=False),
        sa.Column("operator_hash", sa.String(16), nullable=False),
        sa.Column("signature", sa.String(16), nullable=False),
        sa.Column("dtype", sa.String(32), nullable=False),
        sa.Column("target", sa.String(32), nullable=False),
        sa.Column("vendor", sa.String(32), nullable=False),
        sa.Column("evidence", sa.String(16), nullable=False),
        sa.Column("rules", sa.Text, nullable=False),
        sa.Column("settings", sa.JSON, nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("kernel", sa.Text),
        sa.Column("started", sa.DateTime, nullable=False),
        sa.Column("ended", sa.DateTime),
    )
    op.create_index("ix_runs_started", "runs", ["started"])
    op.create_index("ix_runs_signature_vendor", "runs", ["signature", "vendor"])
    op.create_table(
        "rounds",
        sa.Column("id", sa.String(16), primary_key=True),
        sa.Column("run", sa.String(16), sa.ForeignKey("runs.id"), nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("parent", sa.String(16), sa.ForeignKey("rounds.id")),
        sa.Column("kind", sa.String(16), nullable=False),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("source_hash", sa.String(16), nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("stage", sa.String(16)),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("error_signature", sa.String(16)),
        sa.Column("verdict", sa.JSON, nullable=False),
        sa.Column("time_us", sa.Float),
        sa.Column("speedup", sa.Float),
        sa.Column("time_model", sa.Integer),
        sa.Column("model", sa.Text),
        sa.Column("prompt", sa.Text),
        sa.Column("reply", sa.Text),
        sa.Column("shown", sa.JSON, nullable=False),
        sa.Column("prompt_tokens", sa.Integer),
        sa.Column("reply_tokens", sa.Integer),
        sa.Column("cost_usd", sa.Float),
        sa.Column("versions", sa.JSON, nullable=False),
        sa.Column("seconds", sa.Float, nullable=False),
        sa.Column("ended", sa.DateTime, nullable=False),
    )
    op.create_index("ix_rounds_parent", "rounds", ["parent"])
    op.create_index("ix_rounds_error_signature", "rounds", ["error_signature"])
    op.create_index("ix_rounds_run_number", "rounds", ["run", "number"], unique=True)
    op.create_table(
        "trials",
        sa.Column("id", sa.String(16), primary_key=True),
        sa.Column("round", sa.String(16), sa.ForeignKey("rounds.id"), nullable=False),
        sa.Column("config", sa.JSON, nullable=False),
        sa.Column("time_us", sa.Float),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("ended", sa.DateTime, nullable=False),
    )
    op.create_index("ix_trials_round", "trials", ["round"])
