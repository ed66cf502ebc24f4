"""Whose code a callee is, and how a call of it is treated. It is judged by its dotted name, in `CODE`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from enum import Enum, auto
from functools import cache, lru_cache
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any, TypeVar
from weakref import finalize

import numpy as np

T = TypeVar("T")


class Code(Enum):
    """How a call is treated."""

    USERS = auto()  # followed line by line
    INSTALLED = auto()  # a package's Python: followed too, but its errors belong to the user's call
    BUNDLED = auto()  # gradfuse's own NumPy code: followed, and never the place of an error
    OURS = auto()  # knows of traces
    NUMERIC = auto()  # a function of its arguments, which must be plain unless the registry has it
    GENERIC = auto()  # a function of its arguments, which takes traced values as it does any objects
    SHOWING = auto()  # only reports, so it runs while tracing and not again
    READING = auto()  # reads state of its own, and changes none: each call asks it again
    FILE = auto()  # only reads the files that it is given, which are checked on each call
    CLOCK = auto()  # its result may be shown, and nothing else
    COMPILED = auto()  # a package's machine code: as READING, if two calls agree
    RANDOM = auto()  # refused
    UNKNOWN = auto()  # refused


_ROWS = {
    Code.OURS: """
        gradfuse gradfuse.libraries.scipy.sparse.plain gradfuse.libraries.scipy.sparse.linalg.superlu
        gradfuse.libraries.scipy.sparse.sharing gradfuse.libraries.scipy.stats.sampling""",
    Code.BUNDLED: """
        gradfuse.libraries.scipy gradfuse.libraries.numpy.random.shuffling gradfuse.nn gradfuse.optim
        gradfuse.random gradfuse.libraries.pandas.loops gradfuse.libraries.pandas.twins""",
    Code.NUMERIC: """
        numpy scipy pandas numba math cmath builtins.fortran numpy.random.default_rng numpy.random.Generator
        numpy.random.RandomState numpy.random.SeedSequence numpy.random.MT19937 numpy.random.PCG64""",
    Code.GENERIC: """
        abc argparse array ast base64 binascii bisect blake2 builtins bz2 calendar codecs collections
        collections_abc colorsys configparser contextlib contextvars copy copyreg csv dataclasses datetime
        decimal difflib dis enum fnmatch fractions functools graphlib hashlib heapq html inspect io ipaddress
        itertools json keyword lzma numbers operator pickle pprint queue re reprlib shlex sre statistics
        string struct textwrap tomllib types typing unicodedata urllib.parse uuid weakref weakrefset zlib
        zoneinfo ctypes.sizeof os.fspath os.Environ os.getenv sys.exc_info sys.exception sys.getframe
        sys.intern time.mktime time.strptime threading.current_thread
        thread.RLock thread.allocate_lock thread.local thread.lock threading.Condition threading.Event
        threading.RLock pathlib.Path.new pathlib.PosixPath pathlib.PurePath pathlib.PurePosixPath
        pathlib.PureWindowsPath pathlib.WindowsPath os.path.basename os.path.dirname os.path.join
        os.path.normpath os.path.split os.path.splitext random.Random""",
    Code.SHOWING: """
        builtins.print gc.collect logging numpy.errstate numpy.printoptions numpy.set_printoptions
        numpy.seterr pprint.pp pprint.pprint time.sleep traceback warnings""",
    Code.READING: """
        builtins.type.subclasses decimal.getcontext
        glob importlib.import_module importlib.util.find_spec logging.Logger.isEnabledFor
        logging.Logger.getEffectiveLevel multiprocessing.context.BaseContext.cpu_count numpy.geterr
        numpy.get_printoptions os.cpu_count os.getcwd os.getpid os.listdir os.path os.sched_getaffinity
        pathlib.Path.absolute pathlib.Path.cwd pathlib.Path.exists pathlib.Path.home pathlib.Path.is_dir
        pathlib.Path.expanduser pathlib.Path.is_file pathlib.Path.resolve platform sys.getrecursionlimit
        sys.getsizeof datetime.date.today thread.get_ident thread.lock.locked importlib.metadata.version
        os.stat pathlib.Path.glob pathlib.Path.iterdir pathlib.Path.rglob pathlib.Path.stat shutil.which
        pandas.get_option pandas.config""",
    Code.FILE: """
        configparser.RawConfigParser.read gzip.open io.open numpy.fromfile numpy.genfromtxt numpy.load
        numpy.loadtxt numpy.memmap pandas.read_csv pandas.read_excel pandas.read_json pandas.read_parquet
        pandas.read_pickle pandas.read_table pathlib.Path.open pathlib.Path.read_bytes pathlib.Path.read_text
        scipy.io.loadmat scipy.io.mmread scipy.io.wavfile.read scipy.sparse.load_npz
        bz2.open bz2.BZ2File codecs.open lzma.open lzma.LZMAFile numpy.lib.format.open_memmap""",
    Code.CLOCK: """
        datetime.datetime.now datetime.datetime.today datetime.datetime.utcnow pandas.Timestamp.now
        time.monotonic time.monotonic_ns time.perf_counter time.perf_counter_ns time.process_time time.time
        time.time_ns time.asctime time.ctime time.gmtime time.localtime time.strftime pandas.Timestamp.today
        pandas.Timestamp.utcnow""",
    Code.RANDOM: "numpy.random os.urandom random secrets uuid.uuid1 uuid.uuid4",
    Code.UNKNOWN: """
        builtins.breakpoint builtins.eval builtins.exec builtins.globals builtins.input io.FileIO
        numpy.ndarray.tofile numpy.save numpy.savetxt numpy.savez numpy.savez_compressed
        pandas.core.generic.NDFrame.to_csv pandas.core.generic.NDFrame.to_pickle pandas.io scipy.io
        scipy.sparse.save_npz""",
}
CODE = {name: code for code, names in _ROWS.items() for name in names.split()}  # the longest prefix counts
FOLLOWED = (Code.USERS, Code.INSTALLED, Code.BUNDLED)
CONVERSIONS = {  # what makes an array of a package's objects
    "numpy.ma": "x.filled(...), with the mask as a separate array",
    "pandas": "x.to_numpy()",
}
# Their Python is followed only for traced values. It computes from its arguments, so it is run on plain ones.
ON_DATA = {"sklearn": True, "sklearn.config": False, "sklearn.datasets": False}
WITH_TREES = ("scipy.sparse.", "pandas")  # some of their classes are trees, once our part is loaded
UNCHANGING = ("numpy", "scipy", "math", "cmath", "gradfuse")  # the constants in their modules need no guard
NEVER_DRAWING = ("numpy", "math")  # from NumPy's global generator, outside `numpy.random`
RANDOM_STARTS = ("scipy.linalg", "scipy.sparse.linalg")  # these draw only to start an iteration
SEEDING = ("scipy",)  # a function of theirs that is given no seed may take one from the system
HOSTS = ("torch", "jax", "dask", "distributed")  # they call transformed functions on the user's behalf
PLAIN_DATA = ("builtins", "abc", "argparse", "types", "typing")  # their classes run no code on what they hold
_ALIASES = {"posix": "os", "nt": "os", "posixpath": "os.path", "ntpath": "os.path", "genericpath": "os.path"}
_STANDARD_LIBRARY = os.path.dirname(os.__file__)

_WRITTEN_IN_C = 1 << 8  # a flag of a class


def per_class(judge: Callable[[type], T]) -> Callable[[type], T]:
    """A cache that keeps no class alive, and runs no metaclass's `__hash__` or `__eq__`."""
    answers: dict[int, T] = {}

    def answer(cls: type) -> T:
        if id(cls) not in answers:
            answers[id(cls)] = judge(cls)
            finalize(cls, answers.pop, id(cls), None).atexit = False
        return answers[id(cls)]

    return answer


def dotted(module: str, qualname: str = "") -> str:
    """As `CODE` spells it: `_io.open` and `posixpath.join` are `io.open` and `os.path.join`."""
    parts = [part.strip("_") for part in f"{module}.{qualname}".split(".") if part]
    name = ".".join([_ALIASES.get(parts[0], parts[0]), *parts[1:]]) if parts else ""
    return "os.path." + name.removeprefix("os.path_") if name.startswith("os.path_") else name  # those in C


def prefixes(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:k]) for k in range(len(parts), 0, -1)]


def _is_in_site(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def is_standard(package: str, file: str | None) -> bool:
    """Whether it is of the standard library, and not a file of the user's that has taken the name."""
    is_elsewhere = (
        file and file.endswith(".py") and (_is_in_site(file) or not file.startswith(_STANDARD_LIBRARY))
    )
    return package in sys.stdlib_module_names and not is_elsewhere


@cache
def code_in(module: str, file: str | None, qualname: str = "") -> Code:
    """For a name in a module that was loaded from this file."""
    package, is_python = module.partition(".")[0], file is not None and not file.endswith((".so", ".pyd"))
    if is_standard(package, file) or CODE.get(package) in (Code.OURS, Code.NUMERIC):
        return next((CODE[name] for name in prefixes(dotted(module, qualname)) if name in CODE), Code.UNKNOWN)
    if file is not None and not is_python:
        return Code.COMPILED
    return Code.INSTALLED if _is_in_site(file or "") else Code.USERS


def file_of(module: str) -> str | None:
    return vars(sys.modules[module]).get("__file__") if module in sys.modules else None


def is_users_module(module: ModuleType) -> bool:
    return code_in(module.__name__, vars(module).get("__file__")) in FOLLOWED


def is_python_class(cls: type) -> bool:
    """Whether a `class` statement made it, so that all that it adds to an instance is attributes."""
    if cls.__flags__ & _WRITTEN_IN_C or cls.__base__ is None:
        return False
    says_so = not vars(cls).keys().isdisjoint(("__dict__", "__slots__", "__weakref__"))
    return says_so or cls.__basicsize__ == cls.__base__.__basicsize__


@per_class
def is_users_class(cls: type) -> bool:
    module = str(cls.__module__)
    if module == "builtins":  # as it also is for a class that `exec` defined in a bare namespace
        return is_python_class(cls) and cls is not ExceptionGroup
    if module in ("types", "abc") and getattr(sys.modules[module], cls.__name__, None) is not cls:
        return is_python_class(cls)  # `make_dataclass` and the like put it there
    return code_in(module, file_of(module)) in FOLLOWED and is_python_class(cls)


def is_installed(x: Any) -> bool:
    """Whether a function, a class or a module belongs to a package that is followed."""
    if type(x) is FunctionType:
        return code_of(x) is Code.INSTALLED
    module = x.__name__ if isinstance(x, ModuleType) else str(x.__module__)
    return code_in(module, file_of(module)) is Code.INSTALLED


def runs_on_data(function: FunctionType) -> bool:
    """Whether an installed package's function is in `ON_DATA`. Special methods mostly store and fetch."""
    listed = (ON_DATA[name] for name in prefixes(dotted(str(function.__module__))) if name in ON_DATA)
    return next(listed, False) and (function.__name__ == "__call__" or not function.__name__.startswith("__"))


def is_users(function: Any) -> bool:
    """Whether this is a function to follow."""
    return type(function) is FunctionType and code_of(function) in FOLLOWED


def code_of(callee: Any) -> Code:
    cls = type(callee)
    if cls is FunctionType:
        module = str(callee.__globals__.get("__name__"))
        code = code_in(module, callee.__code__.co_filename)
        if code in FOLLOWED:
            return code
        if str(callee.__module__).partition(".")[0] == module.partition(".")[0]:  # else it wraps another's
            return _code_of_public(callee.__module__, callee.__qualname__)
        return code_in(module, callee.__code__.co_filename, callee.__code__.co_qualname)
    if cls is MethodType:
        return code_of(callee.__func__)
    owner = getattr(callee, "__self__", None) if cls in (BuiltinMethodType, MethodWrapperType) else None
    if owner is not None and not issubclass(type(owner), ModuleType):
        bases = [*(owner.__mro__ if issubclass(type(owner), type) else ()), *type(owner).__mro__]
        base = next((base for base in bases if callee.__name__ in vars(base)), type(owner))
        return _code_of_class(base, callee.__name__)
    if cls in (type(str.join), type(int.__add__)):
        return _code_of_class(callee.__objclass__, callee.__name__)
    if issubclass(cls, type):
        return _code_of_class(callee, "__new__")
    if cls in (BuiltinMethodType, type(np.sum)) or cls.__name__.startswith(("cython_", "fused_cython_")):
        return _code_of_public(callee.__module__ or getattr(owner, "__name__", ""), callee.__qualname__)
    return _code_of_class(cls, "__call__")


def _code_of_class(cls: type, member: str) -> Code:
    code = _code_of_public(cls.__module__, f"{cls.__qualname__}.{member}")
    return Code.GENERIC if is_users_class(cls) else code  # what runs then is `type`'s or `object`'s


@lru_cache(maxsize=4096)
def _code_of_public(module: str, qualname: str) -> Code:
    """A library's name counts as it is exported: `scipy.io.loadmat`, wherever that is defined."""
    first = qualname.partition(".")[0]
    defined = getattr(sys.modules.get(module), "__dict__", {}).get(first)
    for parent in prefixes(str(module))[::-1] if defined is not None else ():
        is_exported = getattr(sys.modules.get(parent), "__dict__", {}).get(first) is defined
        if is_exported and any(dotted(parent, name) in CODE for name in prefixes(qualname)):
            return code_in(parent, file_of(parent), qualname)
    code = code_in(str(module), file_of(str(module)), qualname)
    return Code.COMPILED if code in FOLLOWED else code
