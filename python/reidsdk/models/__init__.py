"""Model files: their card, their two formats, and the models that have names."""
