"""What the transforms share: calling, caching, pickling, signatures, and choosing what to differentiate."""

from .cache import CacheInfo, Runner, Specialisation
from .function import Method, Transformed, debugger, require_function

__all__ = ["CacheInfo", "Method", "Runner", "Specialisation", "Transformed", "debugger", "require_function"]
