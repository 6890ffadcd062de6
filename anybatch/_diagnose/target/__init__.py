"""What `diagnose(to=)` adds: options that give every batch one structure, dtype and shape.

`advisor` decides for each field whether it becomes an array (`arrays`), is a container or is kept.
"""

from anybatch._diagnose.target.advisor import advise

__all__ = ["advise"]
