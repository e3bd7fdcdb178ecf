"""Compiles and runs `@pl.jit` kernels, in the Python of the user's hw-native-sys/pypto."""
