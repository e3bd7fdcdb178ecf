"""The best rounds, the search index, and what a kernel was checked for."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import TSVECTOR

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("runs", sa.Column("layouts", sa.JSON))
    for table, old, columns in (
        ("runs", "signature_vendor", ["signature", "vendor", "started"]),
        ("runs", "operator_hash_target", ["operator_hash", "target", "started"]),
        ("rounds", "error_signature", ["error_signature", "ended"]),
    ):
        op.drop_index(f"ix_{table}_{old}", table)
        op.create_index(f"ix_{table}_{'_'.join(columns)}", table, columns)
    op.create_table(
        "bests",
        sa.Column("round", sa.String(16), sa.ForeignKey("rounds.id"), primary_key=True),
        sa.Column("series", sa.String(16), nullable=False),
    )
    op.create_index("ix_bests_series", "bests", ["series"])
    op.create_table(
        "texts",
        sa.Column(
            "id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True, autoincrement=False
        ),
        sa.Column("run", sa.String(16), sa.ForeignKey("runs.id"), nullable=False),
        sa.Column("round", sa.String(16), sa.ForeignKey("rounds.id")),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("words", sa.Text().with_variant(TSVECTOR, "postgresql")),
    )
    op.create_index("ix_texts_run", "texts", ["run"])
    if op.get_bind().dialect.name == "sqlite":
        op.execute("CREATE VIRTUAL TABLE texts_index USING fts5(words, tokenize = 'ascii', detail = column)")
    else:
        op.execute("CREATE INDEX texts_index ON texts USING gin (words) WITH (fastupdate = off)")
