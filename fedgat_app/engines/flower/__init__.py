"""Flower's simulation on Ray: its launcher, and the two apps that run inside it."""
