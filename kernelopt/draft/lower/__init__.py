"""From ATen operations to the tensor graph. Nothing here knows a target."""
