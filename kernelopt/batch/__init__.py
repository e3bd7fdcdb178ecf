"""Many operators in one go, on this machine or on Ray."""
