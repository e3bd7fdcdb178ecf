"""Runs, rounds and trials; batches, jobs and charges."""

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
        sa.Column("cases", sa.JSON, nullable=False),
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
    op.create_index("ix_runs_operator_hash_target", "runs", ["operator_hash", "target"])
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
    op.create_table(
        "batches",
        sa.Column("id", sa.String(16), primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("next_request", sa.Float, nullable=False),
        sa.Column("started", sa.DateTime, nullable=False),
    )
    op.create_index("ix_batches_name", "batches", ["name"], unique=True)
    op.create_table(
        "jobs",
        sa.Column("id", sa.String(16), primary_key=True),
        sa.Column("batch", sa.String(16), sa.ForeignKey("batches.id"), nullable=False),
        sa.Column("path", sa.Text, nullable=False),
        sa.Column("target", sa.String(32), nullable=False),
        sa.Column("fingerprint", sa.String(16), nullable=False),
        sa.Column("run", sa.String(16), nullable=False),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("recheck", sa.Boolean, nullable=False),
        sa.Column("headroom_us", sa.Float),
        sa.Column("owner", sa.String(16)),
        sa.Column("process", sa.Text),
        sa.Column("beats", sa.Integer, nullable=False),
        sa.Column("ended", sa.DateTime),
    )
    for column in ("batch", "fingerprint", "run"):
        op.create_index(f"ix_jobs_{column}", "jobs", [column])
    op.create_table(
        "charges",
        sa.Column("id", sa.String(16), primary_key=True),
        sa.Column("job", sa.String(16), sa.ForeignKey("jobs.id"), nullable=False),
        sa.Column("owner", sa.String(16), nullable=False),
        sa.Column("cost_usd", sa.Float),
        sa.Column("answered", sa.Boolean, nullable=False),
    )
    op.create_index("ix_charges_job", "charges", ["job"])
