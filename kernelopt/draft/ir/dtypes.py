"""The dtypes that the draft takes."""

WIDE = "float"
"""The dtype of the draft's own intermediate results: float32, whatever the inputs are."""
HALVES = ("float16", "bfloat16")
EXACT_IN_FLOAT32 = 2**24
"""Every integer up to this."""
FLOAT8 = "float8_e4m3fn"
QUANTISED = ("int8", "uint8", "int32", FLOAT8)
"""Those that may hold weights, one or several to an element."""
BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, WIDE: 4, "bool": 1, "uint8": 1}
BYTES |= {"int8": 1, "int16": 2, "int32": 4, "int64": 8, FLOAT8: 1}


def is_float(dtype: str) -> bool:
    return dtype in (WIDE, "float32", *HALVES, FLOAT8)
