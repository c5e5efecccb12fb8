"""The tests, in one directory for each package."""
