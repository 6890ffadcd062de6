"""Builds the optional C kernel. All else is in pyproject.toml."""

import os
from glob import glob

import numpy
from setuptools import Extension, setup

kernel = Extension(
    "anybatch._kernel.native",
    sources=sorted(glob("anybatch/_kernel/*.c")),
    depends=sorted(glob("anybatch/_kernel/*.h")),
    include_dirs=[numpy.get_include()],
    extra_compile_args=["-O3", "-fvisibility=hidden"],
    # Without a compiler the install still succeeds, unless a release or CI asks for the kernel.
    optional=os.environ.get("ANYBATCH_REQUIRE_KERNEL") != "1",
)

setup(ext_modules=[kernel] if kernel.sources else [])
