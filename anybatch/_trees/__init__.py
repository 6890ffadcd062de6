"""Containers, kinds of value, paths and patterns, and the one walk over a tree."""
