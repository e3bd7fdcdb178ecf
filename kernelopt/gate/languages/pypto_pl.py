"""The `@pl.jit` dialect of hw-native-sys/pypto, from an installation that the user supplies."""


class PyptoPl:
    name = "pypto-pl"

    def status(self) -> str:
        return "never installed by kernelopt; --pypto-python names the Python that has it"


LANGUAGE = PyptoPl()
