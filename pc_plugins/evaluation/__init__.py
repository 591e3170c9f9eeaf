"""Protocols, metrics and intervals: how a method is evaluated. This knows tensors only."""
