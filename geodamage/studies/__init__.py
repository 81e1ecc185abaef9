"""Experiments made of pipeline steps."""
