"""Saving a place in a source and returning to it, and opening the states of earlier releases."""
