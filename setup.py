"""What pyproject.toml cannot say: the CPU kernel, and the recipes shipped inside the package."""

from pathlib import Path

from setuptools import Extension, find_packages, setup

NATIVE = Path("fairseq_ot/transport/kernels/native")

kernel = Extension(
    "fairseq_ot.transport.kernels._native",
    sources=sorted(path.as_posix() for path in NATIVE.rglob("*.c")),
    depends=sorted(path.as_posix() for path in NATIVE.rglob("*.h")),
    # Never -ffast-math, which would hide NaNs, nor -march=native: the kernel picks its
    # instruction set when it runs, so that a build can be shared by unlike machines.
    extra_compile_args=[
        "-std=gnu11",
        "-O3",
        "-g0",
        "-ffp-contract=fast",
        "-fno-fast-math",
        "-fno-math-errno",
        "-fno-trapping-math",
        "-fvisibility=hidden",
        "-pthread",
    ],
    extra_link_args=["-pthread"],
    libraries=["m"],
    py_limited_api=True,
    # Without a compiler the package still installs, and warns when it uses the PyTorch path.
    optional=True,
)

setup(
    packages=[*find_packages(include=["fairseq_ot*"]), "fairseq_ot.configs"],
    package_dir={"fairseq_ot.configs": "configs"},
    package_data={"": ["*.yaml", "*/*.yaml", "*.html", "*.css", "*.jinja"]},
    include_package_data=False,
    ext_modules=[kernel],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
