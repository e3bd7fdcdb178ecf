"""Hardware records, cards and toolchains."""
