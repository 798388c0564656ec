"""How well a ranking finds the right people."""

from reidsdk.evaluation.metrics import Protocol, Report, evaluate

__all__ = ["Protocol", "Report", "evaluate"]
