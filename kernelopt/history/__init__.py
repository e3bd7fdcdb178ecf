"""The SQL history."""
