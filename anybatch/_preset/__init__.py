"""The base of presets: default rules below the user's, and a last word on each field."""
