"""The CPU that code is generated for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from llvmlite import binding

from ..base.once import cached_property


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str  # as LLVM spells them: "+avx2,-avx512f"

    @cached_property
    def _enabled(self) -> frozenset[str]:
        return frozenset(name[1:] for name in self.features.split(",") if name.startswith("+"))

    def has(self, feature: str) -> bool:
        return feature in self._enabled

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_windows(self) -> bool:
        return "-windows" in self.triple

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx2") else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    @property
    def has_fma(self) -> bool:
        return self.has("fma") or not self.is_x86


_X86_LEVELS = {  # what the lowering asks about, among the features that each adds to the last
    "x86-64": "",
    "x86-64-v2": "+sse4.1",
    "x86-64-v3": "+sse4.1,+avx2,+fma",
    "x86-64-v4": "+sse4.1,+avx2,+fma,+avx512f",
}


def named(cpu: str) -> Target:
    """A level of this machine's architecture. "baseline" is the lowest."""
    levels = _X86_LEVELS if host().is_x86 else {"generic": ""}
    cpu = next(iter(levels)) if cpu == "baseline" else cpu
    if cpu not in levels:
        raise ValueError(f"cpu must be None or one of {['baseline', *levels]}, not {cpu!r}")
    return Target(host().triple, cpu, levels[cpu])


@cache
def host() -> Target:
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # some systems cannot list them; the CPU's name then implies them
        features = ""
    return Target(binding.get_process_triple(), binding.get_host_cpu_name(), features)
