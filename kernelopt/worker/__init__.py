"""What runs beside torch. Needs only torch, numpy, the kernel language and the standard library."""
