"""Plugins, and the machinery that attaches them to a live model."""
