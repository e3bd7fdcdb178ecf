"""`triton.language.extra.cann`, where later releases of Triton-Ascend keep what 3.2.0 has in `tl`."""

import importlib
import importlib.util
import sys
from types import ModuleType

PACKAGE = "triton.language.extra.cann"
_EXTENSION = (
    "extract_slice insert_slice get_element sort flip cast compile_hint multibuffer parallel index_put "
    "gather_out_to_ub index_select_simd sync_block_all sync_block_set sync_block_wait debug_barrier int64"
)
_FROM_MATH = "exp exp2 log log2 cos sin sqrt sqrt_rn rsqrt div_rn erf floor ceil fdiv fma abs umulhi"
_IN_BOTH = ("atan2", "isfinited", "finitef")


def provide_cann() -> bool:
    """Whether it had to."""
    import triton.language as tl

    if importlib.util.find_spec(PACKAGE):
        return False
    ascend = importlib.import_module("triton.language.extra.ascend.libdevice")
    shared = {name: getattr(tl.math, name) for name in _IN_BOTH if hasattr(tl.math, name)}
    public = {name: held for name, held in vars(ascend).items() if not name.startswith("_")}
    members = {
        "extension": {name: getattr(tl, name) for name in _EXTENSION.split() if hasattr(tl, name)} | shared,
        "libdevice": public | {name: getattr(tl.math, name) for name in _FROM_MATH.split()} | shared,
    }
    package = sys.modules[PACKAGE] = tl.extra.cann = ModuleType(PACKAGE)
    for name, contents in members.items():
        module = sys.modules[f"{PACKAGE}.{name}"] = vars(package)[name] = ModuleType(f"{PACKAGE}.{name}")
        vars(module).update(contents)
    return True
