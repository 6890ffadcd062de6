"""The base of presets: default rules below the user's, and a hook on each finished field."""
