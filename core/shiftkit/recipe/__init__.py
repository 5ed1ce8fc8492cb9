"""Recipes: reading, merging and checking them. Nothing here imports torch."""
