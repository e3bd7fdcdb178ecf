"""Takes the place of torch_npu. It needs only torch, because an exported folder may hold a copy.

Names, arguments and formulas follow the documentation and tests of Huawei's op-plugin.
"""
