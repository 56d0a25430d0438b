"""One training loop for every family, and the folder that a run leaves."""
