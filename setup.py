"""The source folders install under one import name, as `ir` would collide with users' own modules."""

from setuptools import find_packages, setup

INTERNAL = ["base", "ir", "tracing", "transforms", "lowering", "runtime"]
FOLDERS = {"gradfuse": "api", **{f"gradfuse.{folder}": folder for folder in INTERNAL}}

setup(
    package_dir=FOLDERS,
    packages=[
        *FOLDERS,
        *(f"{name}.{sub}" for name, folder in FOLDERS.items() for sub in find_packages(folder)),
    ],
)
