"""The disk cache: what it is keyed by, whom it trusts, and that no fault of it matters."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from gradfuse import configure
from gradfuse.runtime.executable import Executable
from gradfuse.runtime.link import cache, compiler
from tests.helpers import kernels
from tests.helpers.processes import run_script
from tests.helpers.routines import object_code

needs_posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX permissions or signals")


@pytest.fixture
def directory(tmp_path, restore_settings):
    Executable(kernels.scale(0.0))  # the runtime's own code goes elsewhere
    path = tmp_path / ('a "quoted",\nnön-ASCII' if os.name == "posix" else "a 'quoted', nön-ASCII") / "cache"
    configure(cache=True, cache_dir=path)
    return path


def is_built(identity=("program",)):
    built = []
    assert cache.cached(identity, lambda: built.append(1) or b"object code") == b"object code"
    return bool(built)


def test_a_second_compile_is_read_from_disk(directory, monkeypatch):
    Executable(kernels.scale(2.0))
    monkeypatch.setattr(compiler, "_optimise", None)
    assert Executable(kernels.scale(2.0)).run([np.ones(3)])[0].tolist() == [2.0] * 3
    assert len(os.listdir(directory)) == 1


def test_the_key_holds_the_program_the_cpu_and_the_versions(directory, monkeypatch):
    kernel = kernels.scale(2.0)
    object_code(kernel.llvm, kernel.target)
    object_code(kernels.scale(3.0).llvm, kernel.target)
    object_code(kernel.llvm, replace(kernel.target, cpu="x86-64" if kernel.target.is_x86 else "cortex-a53"))
    object_code(kernel.llvm, replace(kernel.target, features="+sse2" if kernel.target.is_x86 else "+neon"))
    monkeypatch.setattr(compiler, "_versions", compiler._versions.__wrapped__)
    for module, name in ((np, "__version__"), (compiler.llvmlite, "__version__"), (compiler.sys, "version")):
        monkeypatch.setattr(module, name, "another")
        object_code(kernel.llvm, kernel.target)
    assert len(os.listdir(directory)) == 7


def test_it_can_be_turned_off(directory):
    configure(cache=False)
    assert is_built() and is_built() and not directory.exists()


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-1], lambda x: x + b"!", lambda x: x[:-1] + b"!"]
)
def test_a_damaged_entry_is_rebuilt_and_replaced(directory, damage):
    assert is_built()
    (entry,) = directory.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert is_built() and not is_built()


def test_an_entry_under_another_key_is_not_used(directory):
    is_built()
    (first,) = directory.iterdir()
    cache.cached(("other",), lambda: b"other code")
    (other,) = set(directory.iterdir()) - {first}
    other.replace(first)
    assert is_built()


@needs_posix
@pytest.mark.parametrize("make", ["mkdir", "mkfifo"])
def test_something_else_in_the_place_of_an_entry_costs_a_compile(directory, make):
    is_built()
    (entry,) = directory.iterdir()
    entry.unlink()
    getattr(os, make)(entry)
    assert is_built()
    assert list(directory.iterdir()) == [entry]


def test_a_directory_that_cannot_be_made_costs_a_compile(directory):
    directory.parent.write_text("a file")
    assert is_built() and is_built()


def test_a_full_disk_costs_a_compile_and_leaves_no_litter(directory, monkeypatch):
    def fail(*_):
        raise OSError("no space left on device")

    monkeypatch.setattr(os, "replace", fail)
    assert is_built() and is_built() and not os.listdir(directory)


@needs_posix
def test_only_what_nobody_else_could_write_is_trusted(directory, monkeypatch):
    is_built()
    (entry,) = directory.iterdir()
    assert (directory.stat().st_mode & 0o777, entry.stat().st_mode & 0o777) == (0o700, 0o600)
    entry.chmod(0o666)
    assert is_built() and not is_built()
    directory.chmod(0o770)
    assert is_built() and is_built()
    directory.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: directory.stat().st_uid + 1)
    assert is_built()


def test_its_size_is_bounded_by_dropping_only_our_least_recently_used_files(directory, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2**20)
    is_built()
    (directory / "notes.txt").write_text("the user's own")
    os.utime(directory / "notes.txt", (0, 0))
    for k in range(300):
        cache.cached((k,), lambda: bytes(20_000))
        assert not is_built()
        assert sum(entry.stat().st_size for entry in directory.iterdir()) <= cache.MAX_BYTES
    assert (directory / "notes.txt").exists() and is_built((0,))


def test_processes_share_it(tmp_path):
    source = """
        for k in range(20):
            assert Executable(kernels.scale(float(k), 1)).run([[2.0]])[0] == 2 * k
    """
    place = {"GRADFUSE_CACHE": "1", "GRADFUSE_CACHE_DIR": str(tmp_path)}
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda _: run_script(source, **place), range(2)))
    run_script("\n        gf.runtime.link.compiler._optimise = None" + source, **place)
    assert {entry.suffix for entry in tmp_path.iterdir()} == {".gfo"}


@needs_posix
def test_a_kill_in_the_middle_of_a_write_leaves_it_sound(tmp_path):
    killed = """
        import resource
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        Executable(kernels.scale(2.0))
    """
    place = {"GRADFUSE_CACHE": "1", "GRADFUSE_CACHE_DIR": str(tmp_path)}
    run_script(killed, -signal.SIGXFSZ, **place)
    assert [(entry.suffix, entry.stat().st_size) for entry in tmp_path.iterdir()] == [(".part", 500)]
    assert run_script("print(Executable(kernels.scale(2.0, 1)).run([[4.0]])[0])", **place) == "[8.]"
