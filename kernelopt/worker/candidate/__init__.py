"""The untrusted side: compiles, runs and times a candidate. It holds no expected value."""
