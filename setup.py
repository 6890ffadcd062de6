"""Builds the optional C kernel. All else is in pyproject.toml."""

import os
from glob import glob

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

MSVC_FLAGS = ["/std:c11"]  # setuptools asks for its best optimization already
GCC_AND_CLANG_FLAGS = ["-std=c11", "-O3", "-fvisibility=hidden"]


class BuildKernel(build_ext):
    """Adds the flags, once it is known which compiler they are for."""

    def build_extension(self, extension):
        is_msvc = self.compiler.compiler_type == "msvc"
        extension.extra_compile_args = MSVC_FLAGS if is_msvc else GCC_AND_CLANG_FLAGS
        super().build_extension(extension)


kernel = Extension(
    "anybatch._kernel.native",
    sources=sorted(glob("anybatch/_kernel/*.c")),
    depends=sorted(glob("anybatch/_kernel/*.h")),
    include_dirs=[numpy.get_include()],
    # Without a compiler the install still succeeds, unless a release or CI asks for the kernel.
    optional=os.environ.get("ANYBATCH_REQUIRE_KERNEL") != "1",
)

setup(ext_modules=[kernel] if kernel.sources else [], cmdclass={"build_ext": BuildKernel})
