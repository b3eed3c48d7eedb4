"""Builds cython_fast/ into the package pydrv._fast. The metadata is in pyproject.toml."""

import os
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

# Cython and mypy look a module up by its dotted name, so that name has to exist as a path.
link = Path("pydrv/_fast")
if not link.is_symlink():
    link.symlink_to("../cython_fast")

# No -march: the binary runs on any CPU of its architecture and picks vector code at run time.
extensions = [
    Extension(
        f"pydrv._fast.{source.stem}",
        [str(source)],
        include_dirs=["cython_fast", numpy.get_include()],
        depends=[str(header) for header in Path("cython_fast").glob("*.h")],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=["-O2", "-g0", "-fno-strict-aliasing"],
    )
    for source in sorted(Path("cython_fast").glob("*.pyx"))
]

setup(
    packages=find_packages(include=["pydrv", "pydrv.*"]),
    package_dir={"pydrv": "pydrv", "pydrv._fast": "cython_fast"},
    package_data={"": ["py.typed", "*.pyi", "*.pxd", "*.h", "*.sh", "*.html"]},
    include_package_data=False,
    ext_modules=cythonize(
        extensions,
        build_dir="build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
