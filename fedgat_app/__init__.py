"""Federated graph fraud detection on Flower."""

__version__ = "0.2.0"
