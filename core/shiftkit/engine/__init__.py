"""The model, its streams and the one training loop."""
