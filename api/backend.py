"""What `Jit` asks of the lowering and the runtime. Importing it loads LLVM, so that waits for a compile."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from .base import forks
from .base.detours import detours
from .base.forms import Binding, Form, Guard, Leaf, Members, Missing, Registered, Static
from .ir.ops import Rerun
from .ir.program import Block, Stmt
from .lowering.abi import Kernel
from .lowering.target import host
from .runtime import layout
from .runtime.entry import vectorcall
from .runtime.entry.plan import entry_address, write_plan
from .runtime.executable import Executable
from .runtime.link.kernels import cached_kernel
from .tracing.core.trees import REGISTERED
from .transformed import Runner, Specialisation, Transformed
from .transformed.preconditions import repeated
from .transforms.committing import writes_last
from .transforms.distribution import distributed, with_nests_batched
from .transforms.matrices import in_bands
from .transforms.pieces import in_pieces
from .transforms.stencils import with_stencils
from .transforms.totals import with_totals

_NEVER_REGISTERED = {tuple, list, dict, str, bytes, int, float, complex, bool, type(None)}

host()  # asks LLVM once, so it is done here, under the importer's lock


def load(function: Transformed, specialisation: Specialisation) -> Runner:
    """Compile a specialisation, and where possible let the function's native entry find it."""
    executable = _executable(*prepared(specialisation))
    assumed = specialisation.assumptions  # a plan cannot ask which object a leaf is
    if vectorcall.has_call_slot(function) and layout.holds() and not (assumed.pairs or assumed.markers):
        interface = specialisation.interface
        interface = replace(interface, guards=(*_entry_guards(interface.arguments), *interface.guards))
        if classes := assumed.distinct:
            forms = tuple(_without_repeats(classes, form) for form in interface.arguments)
            interface = replace(interface, arguments=forms)
        plan = write_plan(interface, executable, specialisation, specialisation.c_order_from)
        vectorcall.install(function, entry_address(), (plan, *vectorcall.plans_of(function)))
    return executable.run


def for_native(function: Block) -> Block:
    """With the rewrites that only native code gains from."""
    return distributed(with_totals(with_nests_batched(in_pieces(with_stencils(in_bands(function))))))


def prepared(specialisation: Specialisation) -> tuple[Block, dict[int, int]]:
    """What to lower, and the parameter that each of some results may overwrite."""
    function, interface = for_native(specialisation.function), specialisation.interface
    written = () if interface.opening and interface.opening.patched else interface.written
    return writes_last(function, dict(enumerate(written, len(function.results) - len(written))))


def compiled(function: Block) -> Executable:
    return _executable(for_native(function), {})


def _executable(function: Block, in_place: dict[int, int]) -> Executable:
    function = replace(function, stmts=tuple(map(_native, function.stmts)))
    return Executable(cached_kernel(function, in_place, lambda: lower(function, in_place=in_place)))


def lower(function: Block, in_place: dict[int, int]) -> Kernel:
    """A process that finds all its kernels in the disk cache never imports the lowering's passes."""
    with forks.lock:
        from .lowering.lower import lower
    return lower(function, in_place=in_place)


def _native(stmt: Stmt) -> Stmt:
    """A rerun compiles its function when it is first needed."""
    if not isinstance(op := stmt.op, Rerun):
        return stmt
    executable = cache(lambda: compiled(op.body()))
    return replace(stmt, op=replace(op, run=lambda *arrays: executable().run(arrays)))


def _entry_guards(arguments: Sequence[Form]) -> Iterator[Guard]:
    """What the call path in Python looks at anew on each call, and a plan would take for granted."""
    yield Members(detours, ())
    for cls in dict.fromkeys(_classes(arguments)):
        if cls not in _NEVER_REGISTERED:
            yield Binding(REGISTERED, cls, True, Static(REGISTERED.get(cls, Missing.MISSING)))


def _without_repeats(classes: set[type], form: Form) -> Form:
    """A form that the native entry matches only if no container holds one instance of these classes twice."""
    if isinstance(form, Leaf | Static):
        return form
    cls = getattr(form, "cls", dict)
    return Registered(cls, lambda x: ([x], repeated(classes, x)), lambda _, parts: parts[0], None, (form,))


def _classes(forms: Sequence[Form]) -> Iterator[type]:
    for form in forms:
        if isinstance(form, Static):
            yield type(form.value)
        elif not isinstance(form, Leaf):
            yield getattr(form, "cls", dict)
            yield from _classes(form.children)
