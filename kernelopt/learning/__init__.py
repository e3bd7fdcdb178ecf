"""Cards that a history distils from its own rounds."""
