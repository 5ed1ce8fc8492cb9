"""Taking a classifier that was trained elsewhere, so that it can stand where a run does."""
