"""Graph to fused groups to readable Triton."""
