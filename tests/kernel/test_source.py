"""What no compiler's strict mode checks: extensions with reserved names, and the size of `long`."""

import re
from pathlib import Path

import pytest

from anybatch._kernel import python

FILES = {path.name: path for path in sorted(Path(python.__file__).parent.glob("*.[ch]"))}


def code_of(name):
    return re.sub(r'/\*.*?\*/|"[^"\n]*"', "", FILES[name].read_text(), flags=re.DOTALL)


@pytest.mark.parametrize("name", sorted(FILES.keys() - {"compiler.h"}))
def test_only_one_header_knows_the_compiler(name):
    reserved = re.findall(r"\b__\w+|\b_Pragma|\b_MSC_VER|#pragma (?!once)\w+", code_of(name))
    # NEON's Vector is a struct, so its build refuses the operators that GCC allows on this type.
    assert reserved == (["__m256i"] if name == "vector.h" else [])


@pytest.mark.parametrize("name", FILES)
def test_nothing_is_a_long_which_has_32_bits_on_windows(name):
    longs = r"\blong\b|\bNPY_U?LONG\b|\bPyLong_(?:As|From)(?:Unsigned)?Long\b|\b\d+[uU]?[lL]\b"
    assert re.findall(longs, code_of(name)) == []
