"""Person re-identification: embed crops, then search and re-rank them."""

from reidsdk.card import ModelCard
from reidsdk.errors import ReidError

__all__ = ["ModelCard", "ReidError"]
