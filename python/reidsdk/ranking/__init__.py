"""Exact search and re-ranking: arrays in, arrays out."""

from reidsdk.ranking.index import Index, Matches
from reidsdk.ranking.mahalanobis import Mahalanobis
from reidsdk.ranking.rerank import END, KReciprocal, Rerank

__all__ = ["END", "Index", "KReciprocal", "Mahalanobis", "Matches", "Rerank"]
