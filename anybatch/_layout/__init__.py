"""The way back: `Layout`, its stored format and `unbatch`."""
