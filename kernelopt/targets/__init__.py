"""Hardware records, devices and toolchains."""
