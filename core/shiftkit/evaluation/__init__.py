"""Predictions and scores. Hidden labels are read here and nowhere else."""
