"""The read-only page, and its timeline as a file."""
