"""Workers for TileLang-Ascend: its lowering and the PTO simulator, or a device."""
