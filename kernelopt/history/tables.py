"""The history's tables. Every change needs a migration, and `REVISION` names the newest."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Float,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
)
from sqlalchemy.dialects.postgresql import TSVECTOR

REVISION = "0005"

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

runs = Table(
    "runs",
    metadata,
    Column("id", String(16), primary_key=True),
    Column("operator", Text, nullable=False),
    Column("operator_path", Text, nullable=False),
    Column("operator_source", Text, nullable=False),
    Column("operator_hash", String(16), nullable=False),
    Column("cases", JSON, nullable=False),
    Column("signature", String(16), nullable=False),
    Column("dtype", String(32), nullable=False),
    Column("target", String(32), nullable=False),
    Column("vendor", String(32), nullable=False),
    Column("evidence", String(16), nullable=False),
    Column("rules", Text, nullable=False),
    Column("settings", JSON, nullable=False),
    Column("status", String(16), nullable=False),
    Column("message", Text, nullable=False),
    Column("kernel", Text),
    Column("started", DateTime, nullable=False, index=True),
    Column("ended", DateTime),
    Column("operations", Text),
    Column("stopped_by", String(16)),
    Column("layouts", JSON),
    Column("network", JSON(none_as_null=True)),
    Index(None, "signature", "vendor", "started"),
    Index(None, "operator_hash", "target", "started"),
)

rounds = Table(
    "rounds",
    metadata,
    Column("id", String(16), primary_key=True),
    Column("run", ForeignKey("runs.id"), nullable=False),
    Column("number", Integer, nullable=False),
    Column("parent", ForeignKey("rounds.id"), index=True),
    Column("kind", String(16), nullable=False),
    Column("summary", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("source_hash", String(16), nullable=False),
    Column("status", String(16), nullable=False),
    Column("stage", String(16)),
    Column("message", Text, nullable=False),
    Column("error_signature", String(16)),
    Column("verdict", JSON, nullable=False),
    Column("time_us", Float),
    Column("speedup", Float),
    Column("time_model", Integer),
    Column("model", Text),
    Column("prompt", Text),
    Column("reply", Text),
    Column("shown", JSON, nullable=False),
    Column("prompt_tokens", Integer),
    Column("reply_tokens", Integer),
    Column("cost_usd", Float),
    Column("versions", JSON, nullable=False),
    Column("seconds", Float, nullable=False),
    Column("ended", DateTime, nullable=False),
    Column("task", String(16)),
    Column("cards", JSON),
    Column("reflection", JSON),
    Index(None, "run", "number", unique=True),
    Index(None, "error_signature", "ended"),
)

# The model calls that are in no round: those under way or not yet gated, searches and distillations.
requests = Table(
    "requests",
    metadata,
    Column("id", String(16), primary_key=True),
    Column("run", ForeignKey("runs.id"), nullable=False, index=True),
    Column("number", Integer, nullable=False),
    Column("searches", Integer, nullable=False),
    Column("task", String(16), nullable=False),
    Column("parent", ForeignKey("rounds.id")),
    Column("model", Text, nullable=False),
    Column("system", Text, nullable=False),
    Column("prompt", Text, nullable=False),
    Column("shown", JSON, nullable=False),
    Column("cards", JSON, nullable=False),
    Column("reply", Text),
    Column("cut_off", Boolean),
    Column("prompt_tokens", Integer),
    Column("reply_tokens", Integer),
    Column("cost_usd", Float),
)

lessons = Table(
    "lessons",
    metadata,
    Column("id", String(16), primary_key=True),
    Column("run", ForeignKey("runs.id"), nullable=False, index=True),
    Column("text", Text, nullable=False),
)

trials = Table(
    "trials",
    metadata,
    Column("id", String(16), primary_key=True),
    Column("round", ForeignKey("rounds.id"), nullable=False, index=True),
    Column("config", JSON, nullable=False),
    Column("time_us", Float),
    Column("message", Text, nullable=False),
    Column("ended", DateTime, nullable=False),
)

batches = Table(
    "batches",
    metadata,
    Column("id", String(16), primary_key=True),
    Column("name", Text, nullable=False),
    Column("next_request", Float, nullable=False),
    Column("started", DateTime, nullable=False),
    Index(None, "name", unique=True),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", String(16), primary_key=True),
    Column("batch", ForeignKey("batches.id"), nullable=False, index=True),
    Column("path", Text, nullable=False),
    Column("target", String(32), nullable=False),
    Column("fingerprint", String(16), nullable=False, index=True),
    # No foreign key: the id is chosen before the run begins, and a bad operator never gets that far.
    Column("run", String(16), nullable=False, index=True),
    Column("state", String(16), nullable=False),
    Column("message", Text, nullable=False),
    Column("recheck", Boolean, nullable=False),
    Column("headroom_us", Float),
    Column("owner", String(16)),
    Column("process", Text),
    Column("beats", Integer, nullable=False),
    Column("ended", DateTime),
    Column("promise", Float),
    Column("idle_rounds", Integer),
    Column("circumstances", String(16)),
)

charges = Table(
    "charges",
    metadata,
    Column("id", String(16), primary_key=True),
    Column("job", ForeignKey("jobs.id"), nullable=False, index=True),
    Column("owner", String(16), nullable=False),
    Column("cost_usd", Float),
    Column("answered", Boolean, nullable=False),
)

cards = Table(
    "cards",
    metadata,
    Column("id", String(16), primary_key=True),
    Column("kind", String(16), nullable=False),
    Column("vendor", String(32), nullable=False),
    Column("language", String(32), nullable=False),
    Column("title", Text, nullable=False),
    Column("advice", Text, nullable=False),
    Column("cause", Text, nullable=False),
    Column("symptoms", JSON, nullable=False),
    Column("operations", JSON, nullable=False),
    Column("example", JSON, nullable=False),
    Column("rounds", JSON, nullable=False),
    Column("operators", Integer, nullable=False),
    Column("state", String(16), nullable=False),
    Column("note", Text, nullable=False),
    Column("changed", DateTime, nullable=False),
    Column("counted_from", DateTime, nullable=False),
)

# These three follow from the others; see derived.py.
showings = Table(
    "showings",
    metadata,
    # No foreign key: a round may be imported before its cards.
    Column("card", String(16), primary_key=True),
    Column("round", ForeignKey("rounds.id"), primary_key=True),
)

bests = Table(
    "bests",
    metadata,
    Column("round", ForeignKey("rounds.id"), primary_key=True),
    Column("series", String(16), nullable=False, index=True),
)

# Its words are in `texts_index`, which is an FTS5 table in SQLite and a GIN index in PostgreSQL.
texts = Table(
    "texts",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
    Column("run", ForeignKey("runs.id"), nullable=False, index=True),
    Column("round", ForeignKey("rounds.id")),
    Column("text", Text, nullable=False),
    Column("words", Text().with_variant(TSVECTOR, "postgresql")),
)
