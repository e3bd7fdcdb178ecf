"""TileLang-Ascend."""
