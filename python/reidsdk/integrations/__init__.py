"""Adapters for other programs. None of them is imported until its adapter is used."""
