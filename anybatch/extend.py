"""What a preset for another library builds on. Nobody who only batches needs these."""

from anybatch._errors import error
from anybatch._options.rules import given
from anybatch._options.typed import Options
from anybatch._preset.field import Field
from anybatch._preset.preset import Preset
from anybatch._trees.walk import map_tree
from anybatch._workers.process import in_worker

__all__ = ["Field", "Options", "Preset", "error", "given", "in_worker", "map_tree"]
