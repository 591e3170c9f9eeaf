"""Attaches to a live model, and sends its scores through the plugins. It knows none of them."""
