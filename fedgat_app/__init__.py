"""Federated graph fraud detection on Flower."""

__version__ = "0.1.0"
