"""Seeded whole programs as Python source, with their arguments.

A statement is drawn from a template and tried on real values in plain NumPy. It is kept if it runs, so the
generator knows no shape or promotion rule, and cannot share a mistake with the compiler.
"""

import linecache
import math
import random
import re
from dataclasses import dataclass

import numpy as np

from tests.generators import random_python

LARGEST = 300_000  # entries
FLOATS = ["float64", "float64", "float32"]
DTYPES = [*FLOATS * 3, "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES += ["complex128", "complex128", "complex64"]
EXTENTS = [1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33]
LONG_EXTENTS = [63, 64, 65, 100, 129, 257, 515, 1025, 4099, 70_001]


def _forms(text):
    return [form.strip() for line in text.strip().splitlines() for form in line.split(";")]


def _calls(names, arguments):
    return [f"np.{name}({arguments})" for name in names.split()]


# A, B: variables. P: a variable or a number. $name: what `Writer.name()` gives, for A's shape.
UNARY = _calls(
    "sin cos tanh arctan arcsinh abs negative square sign floor ceil rint trunc isnan isfinite logical_not "
    "invert nan_to_num sinc cbrt deg2rad",
    "A",
) + _forms("""
    np.exp(-abs(A * 1.0)); np.log1p(abs(A * 1.0)); np.sqrt(A * 1.0 * A + 1); np.expm1(np.sin(A * 1.0))
    A ** 2; A ** 3; np.log(A)
    np.sqrt(A); np.clip(A, 0, 1); np.clip(A, -0.7, 0.9); np.round(A, 1); A.astype(np.$dtype)
    np.clip(np.nan_to_num(A * 9.0), 0, 99).astype(np.$integer); A * 0.5; A + 1; 1 / (1 + A * 1.0 * A)
""")
BINARY = [
    *(f"A {operator} P" for operator in _forms("+;+;+;-;-;*;*;*;/;//;%;<;>=;==;!=;&;|;^")),
    *_calls("maximum minimum fmax hypot arctan2 logaddexp logical_and logical_xor fmod gcd", "A, P"),
    *_forms("""
        np.where(A > P, A, B); np.where(B > 0, P, A); P - A; A << (B & 3); A >> (B & 7); A * B + P
        (abs(A * 1.0) + 0.5) ** np.sin(B * 1.0); A[..., None] * B; A - A.mean($axis, keepdims=True)
        A - A.max($axis, keepdims=True); A * A.sum($axis, keepdims=True); A + A[::-1]; A * A.T
    """),
]
REDUCTIONS = [
    *_calls("sum sum sum mean max min any all var std argmax argmin count_nonzero", "A, axis=$axis"),
    *_calls("sum max min mean ptp nansum nanmax", "A, axis=$axes, keepdims=$flag"),
    *_calls("cumsum cumsum sort diff median maximum.accumulate linalg.norm", "A, axis=$axis"),
    *_forms("""
        np.prod(np.cos(A * 0.1), $axis); np.cumprod(np.cos(A * 0.1), $axis)
        np.argsort(A, $axis, kind="stable")
        np.sum(A, $axis, where=B > 0); A.sum(); A.max(); np.trace(A); np.prod(A & 3, $axis)
    """),
]
VIEWS = _forms("""
    A[$key]; A[$key]; A[$key]; A[$key]; A.T; A.transpose($order); A.reshape($shape); A.ravel(); A.copy()
    np.flip(A, $axis); np.swapaxes(A, $axis, $axis); np.expand_dims(A, $axis); np.squeeze(A); np.diagonal(A)
    np.broadcast_to(A, ($extent, *A.shape)); np.lib.stride_tricks.sliding_window_view(A, 2, $axis)
""")
MOVES = _forms("""
    np.concatenate([A, B], $axis); np.concatenate([A, A * 2, A], $axis); np.stack([A, B], $axis)
    np.tile(A, 2)
    np.roll(A, $small, $axis); np.roll(A, n, $axis); np.repeat(A, 3, $axis); np.pad(A, (1, 2)); np.tril(A)
    np.pad(A, 2, mode="edge"); np.pad(A, 1, mode="wrap"); np.triu(A, $small); np.diag(A); A[$indices]
    A[..., $last_indices]; np.take(A, $indices, 0); np.take(A, $indices + n, 0, mode="clip"); A[n]
    np.take_along_axis(A, np.argsort(A, 0, kind="stable"), 0); np.zeros_like(A); np.full(A.shape, s)
    np.arange($extent); np.eye($extent); $constant; np.searchsorted(np.sort(A.ravel()), B); A.flatten("F")
""")
PRODUCTS = _forms("""
    A @ B; A @ B; A @ B.T; A.T @ B; A @ A.T; A.T @ A; A @ $matrix; A @ $matrix; np.dot(A, B); np.outer(A, B)
    np.einsum("...i,...i->...", A, B); np.einsum("ij,kj->ki", A, B); np.einsum("bij,bkj->bik", A, B)
    np.tensordot(A, B, ([0], [0])); np.convolve(A, B); np.kron(A, B); np.linalg.solve($definite, A)
    np.linalg.cholesky($definite); np.linalg.inv($definite); np.linalg.slogdet($definite)[1]
""")
# NumPy's type for an empty list or count differs from ours, as documented, so these forms fix it.
LENGTHS = _forms("""
    A[$cut]; A[$cut]; A[..., $cut]; A[$cut].sum(0); A[$cut] * B[$cut].sum(); A[$mask]; A[$mask]; A[B > $level]
    A[$mask].sum(); np.sort(A[$mask])[$cut]; np.cumsum(A[$mask])[::-1]; A[$mask] * A[$mask][::-1]
    A[A.reshape(len(A), -1)[:, 0] > $level]; np.nonzero($mask)[0]; np.argwhere($mask); len(A[$mask])
    np.concatenate([A[$mask], B.ravel()[$cut]]); np.outer(A[$mask][:9], B[B > $level][:9])
    A[$cut].T @ A[$cut]
    np.unique($labels); np.unique($labels, return_counts=True)[1]
    np.bincount($labels.ravel(), A.ravel()) * 1.0
    np.setdiff1d($labels, [1, n]); np.repeat(A.ravel(), $labels.ravel()); np.delete(A, np.arange($few), 0)
    np.split(A, [$few])[1]; np.arange($few); np.linspace(0, s, $few); np.zeros(($few, 2)); np.tile(A, $few)
    np.array([v * 2 for v in A.ravel()[:40] if v > $level], A.dtype)
    np.array([A[j:][:2].sum() for j in range($few)], A.sum().dtype)
    sum((v for v in A[$mask][:40]), np.float64(s))
    np.concatenate([A.ravel()[:j] for j in range($few + 1)])
""")
COMPLEX = _forms("""
    A * 1j + B; np.exp(1j * np.sin(A * 1.0)); np.real(A); np.imag(A * (1 + 2j)); np.conj(A); abs(A + 0.5j)
    np.angle(A + (0.1 + 0.37j)); A / (np.real(B) + 2j); np.fft.fft(A, axis=$axis)
    np.fft.ifft(A, $extent, $axis); np.fft.rfft(np.real(A), axis=$axis)
    np.fft.irfft(A, $extent, $axis, "ortho"); np.fft.fft2(A); np.vdot(A, B)
""")
NUMBERS = _forms("float(A.sum()); math.tanh(A.mean()); n * 3 - 1; s * n; 7 // n; max(s, float(A.max()))")
WRITES = _forms("""
    A[$key] = P; A[$key] += P; A[$key] *= P; A[$key] = B[$key]; A[$key] = A[$key]; A += P; A -= B; A *= P
    A[1:] = A[:-1]; A[:-1] += A[1:]; A[...] = A[::-1]; A += A.T; A[A > P] = 1; A[$indices] = P; A[n] = A[0]
    A[$indices] += P; np.add.at(A, $indices, P); np.maximum.at(A, $indices, P); np.multiply(A, B, out=A)
    np.copyto(A, B, where=B > 0); A.T[$small] = P; A.reshape(-1)[::2] = P; A[..., 0] = A.sum(-1); A.sort()
    np.fill_diagonal(A, 2); A[$position] = A[$position] + A[$position]; A[$position] += P
    A[$cut] = P; A[$cut] += s; A[$cut][::2] *= P; A[$mask] = A[$mask][::-1]; A[:$few] = A[1:][:$few]
    for j in range($position, $few + 2): A[j] += P; for j in range(n - 3, len(B) - $few): A[j] = B[j]
    for j in range(1, min(len(A), 200)): A[j] = A[j - 1] // 2 + A[j]
    for j in range(1, min(len(A), 200) - 1): A[j + 1], A[j] = A[j], A[j - 1]
    for j in range(min(len(A), 200)): A[j] += B[(j + $small) % len(B)]
    for j in range(1, $few): A[j] -= A[j - 1]
""")
RUNNING = _forms("""
    M = max(M, e); M = min(M, e); M = max(e, M); M = min(M, e * e); M = max(M, e, -e); M = np.maximum(M, e)
    if e < M: M = e; if e >= M: M = e; if e > $level: M = max(M, e); if e > $level: M -= e; if e > M: M += 1
    for _ in range($few): M = min(M, e)
""")
APPENDS = _forms("""
    M = np.concatenate([M, [e]]); M = np.concatenate([M, A[:$few]]); M = np.concatenate([M[1:], [e, e]])
    M = np.concatenate([M, [e], M[:1]]); if np.any(e > $level): M = np.concatenate([M, [e + M.sum()]])
""")
FILLS = _forms("""
    M[r, c] = e; M[c, r] = e; M[c, c] = e; M[r, c] = e + M[r - 1, c]; M[r, c] = e + old[-1, c]
    M[r, c], old[-1, -1] = e + old[-1, -1], e; if e > $level: M[r, c] = e
""")
UPDATES = _forms("""
    A = (A * 0.5 + np.sin(B * 1.0).mean()).astype(A.dtype); A = np.where(B > 0, A, A[::-1]); A = A + A
    A = np.tanh(A + B); A = np.roll(A, 1); A = np.maximum(A, B); A = np.sin(A @ $square); A = A * np.cos(A)
""")
EXPRESSIONS = [UNARY, UNARY, BINARY, BINARY, BINARY, REDUCTIONS, REDUCTIONS, VIEWS, VIEWS, MOVES, PRODUCTS]
EXPRESSIONS += [LENGTHS] * 3 + [COMPLEX]


def entries(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "fc":
        parts = rng.normal(size=(1 + (dtype.kind == "c"), *shape))
        return np.asarray(parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0], dtype)
    return rng.integers(0 if dtype.kind != "i" else -9, 2 if dtype.kind == "b" else 10, shape).astype(dtype)


def shake(x, rng):
    """Moves floats by a few roundings, in place so that views stay views."""
    if (dtype := np.asarray(x).dtype).kind not in "fc":
        return x
    factor = 1 + 4 * np.finfo(dtype).eps * entries(rng, np.shape(x), np.promote_types(dtype, float))
    if not isinstance(x, np.ndarray):
        return type(x)(x * factor)
    if x.flags.writeable:
        x *= factor.astype(x.dtype)
    return x


@dataclass(frozen=True)
class Program:
    arguments: dict
    constants: dict
    statements: tuple  # a compound statement is one item
    results: tuple
    scalar_seed: int | None = None

    @property
    def source(self):
        lines = [*"\n".join(self.statements).splitlines(), f"return ({', '.join(self.results)},)"]
        return f"def program({', '.join(self.arguments)}):\n" + "".join(f"    {line}\n" for line in lines)

    def function(self, shaken=False):
        """If `shaken`, each statement rounds differently, which shows how much of a result is noise."""
        source, rng = self.source, np.random.default_rng(0)
        if shaken:
            source = re.sub(r"(?m)^( +[vx]\d+ = )(.*)$", r"\1shake(\2)", source)
            source = re.sub(r"(?m)^( +)(np\..*, out=[vx]\d+\))$", r"\1shake(\2)", source)
        name = f"<fuzz {hash(source)}>"
        linecache.cache[name] = len(source), None, source.splitlines(True), name
        namespace = {"__name__": "fuzzed", "np": np, "math": math, "shake": lambda x: shake(x, rng)}
        namespace |= {key: x.copy() for key, x in self.constants.items()}
        if self.scalar_seed is not None:
            rounding = (lambda: shake(1.0, rng)) if shaken else None
            namespace["scalar_code"] = random_python.program(self.scalar_seed, rounding)[0]
        exec(compile(source, name, "exec"), namespace)
        return namespace["program"]


class Writer:
    def __init__(self, seed, smooth):
        """A `smooth` program is for derivatives: it has finite arguments and never rounds to float32."""
        self.random, self.rng, self.smooth = random.Random(seed), np.random.default_rng(seed), smooth
        self.pick = self.random.choice
        self.extents = [self.pick(EXTENTS) for _ in range(2)]
        self.extents.append(self.pick(LONG_EXTENTS if self.chance(0.4) else [*EXTENTS, 0]))
        self.constants, self.counters, self.count = {}, [], 0
        self.arguments = {f"x{k}": self.argument(k) for k in range(self.random.randint(1, 3))}
        self.variables = list(self.arguments)
        self.arguments |= {"s": self.random.gauss(0, 1), "n": self.pick([0, 1, 1, 2, 3])}
        self.values = {"np": np, "math": math} | {k: x.copy() for k, x in list(self.arguments.items())[:-2]}
        self.values |= {name: self.arguments[name] for name in "sn"}

    def chance(self, probability):
        return self.random.random() < probability

    def argument(self, position):
        shape = [LARGEST]
        while math.prod(shape) >= LARGEST:
            shape = [self.pick(self.extents) for _ in range(self.pick([0, 1, 1, 2, 2, 2, 2, 3, 3, 4]))]
        x = entries(self.rng, shape, "float64" if self.smooth and position == 0 else self.dtype())
        if x.size and not self.smooth and x.dtype.kind not in "bc" and self.chance(0.15):
            limits = np.iinfo(x.dtype) if x.dtype.kind != "f" else None
            for value in (limits.min, limits.max) if limits else (np.nan, np.inf, -np.inf, 0.0):
                x.flat[self.random.randrange(x.size)] = value
        return x

    # What the templates call for.

    def dtype(self):
        dtype = self.pick(DTYPES)
        return {"float32": "float64", "complex64": "complex128"}.get(dtype, dtype) if self.smooth else dtype

    def integer(self):
        return self.pick([name for name in DTYPES if "int" in name])

    def extent(self):
        return self.pick(self.extents[:2])

    def small(self):
        return self.random.randint(-2, 2)

    def flag(self):
        return self.chance(0.5)

    def axis(self):
        return self.random.randrange(-len(self.subject), len(self.subject))

    def axes(self):
        return tuple(axis for axis in range(len(self.subject)) if self.chance(0.6))

    def order(self):
        return self.random.sample(range(len(self.subject)), len(self.subject))

    def shape(self):
        shape = [self.subject[axis] for axis in self.order()]
        return [-1, *shape[self.pick([1, 2]) :]] if self.chance(0.6) else shape

    def position(self, extent=None):
        extent = self.subject[0] if extent is None else extent
        moving = [f"({name} + {self.small()}) % {extent}" for name in [*self.counters * 3, "n"]]
        return self.pick([*moving, *self.counters, self.random.randrange(-extent, extent), 0, -1])

    def key(self):
        slices = [":", ":", ":", "::-1", "1:", ":-1", "::2", "1::3", "-2::-2", "2:5", "None, :"]
        return ", ".join(
            str(self.position(extent)) if self.chance(0.25) else self.pick(slices)
            for extent in self.subject[: self.random.randint(1, len(self.subject))]
        )

    def level(self):
        return self.pick([0.137, 0.137, -0.61, 1.3, 99.5])

    def mask(self):
        return f"({self.name} > {self.level()})"

    def labels(self):
        return f"(np.floor(np.sin(np.nan_to_num({self.name}) * 1.0) * 1.7 + 1.9).astype(int))"

    def few(self):
        """A count that only the run shows, and that is often 0."""
        return self.pick([f"int(np.sum({self.variable()} > {self.level()}) % 4)", "n", *self.counters])

    def cut(self):
        start, stop = (self.pick(["", self.few(), f"-{self.few()}", f"{self.few()} * 3"]) for _ in range(2))
        stop = f"{start} + 2" if start and self.chance(0.25) else stop
        return f"{start}:{stop}:{self.pick(['', '', '', 2, -1, f'{self.few()} * 2 - 3'])}"

    def captured(self, array):
        name = f"C{len(self.constants)}"
        self.constants[name] = self.values[name] = array
        return name

    def constant(self, shape=None):
        return self.captured(entries(self.rng, self.subject if shape is None else shape, self.dtype()))

    def matrix(self):
        return self.constant((self.subject[-1], self.pick([*self.extents[:2], 65])))

    def square(self):
        return self.constant((min(self.subject[-1], 130),) * 2)

    def definite(self):
        (rows, columns), x = self.subject, self.name
        return f"(np.sin({x} * 1.0) @ np.sin({x}.T * 1.0) / {columns} + np.eye({min(rows, 130)}))"

    def indices(self, axis=0):
        extent, shape = self.subject[axis], self.pick([(3,), (self.extent(),), (2, self.extent())])
        name = self.captured(self.rng.integers(-extent, extent, shape))
        return self.pick(
            [name, name, f"(({name} + n) % {extent})", f"(({name} * n) % {extent})", f"({name} + n)"]
        )

    def last_indices(self):
        return self.indices(-1)

    # Statements.

    def variable(self):
        return self.pick(self.variables[-2:] if self.chance(0.6) else self.variables)

    def fill(self, template):
        self.name, other = self.variable(), self.variable()
        self.subject = np.shape(self.values[self.name])
        number = self.pick(["s", "n", "2", "3", "0.3", "-1.7", *self.counters])
        names = {"A": self.name, "B": other, "P": self.variable() if self.chance(0.7) else number}
        text = re.sub(r"\b[ABP]\b", lambda match: names[match[0]], template)
        return re.sub(r"\$(\w+)", lambda match: str(getattr(self, match[1])()), text)

    def is_affordable(self, template, text):
        """Whether it is safe to try: two large operands could broadcast to an enormous result."""
        arrays = [self.values[name] for name in re.findall(r"\b[xv]\d+", text) if name in self.values]
        shapes = {np.shape(x) for x in arrays}
        pairs = re.search(r"outer|kron|convolve|None\]|\.T|diag\(|tri[lu]|dot|einsum|@", template)
        largest = sorted(map(np.size, arrays))[-2:]
        return (
            not (pairs or len(shapes) > 1)
            or largest[-1] * largest[0] < 100 * LARGEST
            or (all(len(shape) == 2 and max(shape) < 600 for shape in shapes) and "@" in template)
        )

    def attempt(self, templates, target=None):
        """A statement that ran, or None."""
        for _ in range(8):
            template = self.pick(templates)
            try:
                text = self.fill(template)
            except (IndexError, ValueError):  # the subject lacks an axis or an entry
                continue
            is_costly = re.search(r"[xv]\d", text) and not self.is_affordable(template, text)
            if is_costly or self.is_undefined(template, text):
                continue
            text, changed = f"{target} = {text}" if target else text, dict(self.values)
            try:
                exec(text, changed)
            except Exception:
                continue
            new, old = np.asarray(changed[target or self.name]), np.asarray(self.values[self.name])
            refused = ["float16", "object", *["float32", "complex64"] * self.smooth]
            same_class = type(changed.get(self.name)) is type(self.values[self.name])
            fits = target or (same_class and (new.dtype, new.shape) == (old.dtype, old.shape))
            if fits and new.dtype.name not in refused and new.size <= LARGEST and new.ndim < 6:
                self.values = changed
                return text
        return None

    def is_undefined(self, template, text):
        """NumPy may give anything for a float that an integer cannot hold, lets some writes to
        read-only arrays pass, and reads past a vector that `ufunc.at` should broadcast over its indices.
        """
        kinds = [np.asarray(self.values.get(x, 0)).dtype.kind for x in re.findall(r"\b(?:[xv]\d+|s)\b", text)]
        if re.search(r"\.at\(|copyto", template) and not np.asarray(self.values[self.name]).flags.writeable:
            return True
        subject = self.values[self.name]
        if template.startswith("for j") and not (isinstance(subject, np.ndarray) and subject.flags.writeable):
            return True  # it ran for want of trips, and which error a trip raises first is left open
        ranks = [np.ndim(self.values[x]) for x in re.findall(r"\b[xvC]\d+", text) if x in self.values]
        if ".at(" in template and ranks == [1, 2, 1]:
            return True
        has_floats = "f" in kinds or "c" in kinds or re.search(r"\d\.\d", text)
        is_integer = np.asarray(self.values[self.name]).dtype.kind in "iu"
        if template.startswith("A.astype"):
            return has_floats and "int" in text
        return has_floats and is_integer and (template in WRITES or template in UPDATES)

    def statement(self, depth):
        self.count += 1
        if depth < 2 and self.chance(0.13):
            return self.compound(depth)
        if self.chance(0.15):
            return self.attempt(WRITES)
        name = f"v{self.count}"
        forms = NUMBERS if self.chance(0.03) else self.pick(EXPRESSIONS)
        text = self.attempt(self.running(name) if self.chance(0.05) else forms, name)
        self.variables += [name] * bool(text)
        return text

    def running(self, name):
        """Loops that keep a count, a minimum or a maximum in this variable, lengthen it or fill it."""
        loops = [f"A.ravel()[0]\nfor e in A.ravel()[:300]:\n    {update}" for update in RUNNING]
        loops += ["0\nfor e in A.ravel()[:300]:\n    if e > $level: M += 1"] * 2
        loops += [f"A[:$few]\nfor e in A[:40]:\n    {update}" for update in APPENDS]
        nest = "np.full((12, 12), 7.25)\nfor r in range(12):\n    old = M.copy()\n    for c in range(12):"
        loops += [f"{nest}\n        e = A.ravel()[(r + c) % A.size].real\n        {fill}" for fill in FILLS]
        return [loop.replace("M", name) for loop in loops]

    def test(self):
        x = self.variable()
        return self.pick(
            [f"np.sum({x}) > 0.137", f"np.any({x} > 1.3)", "s > 0.1", "n > 1"]
            + [f"{counter} % 3 == 1" for counter in self.counters]
        )

    def suite(self, depth):
        outer = list(self.variables)
        lines = [self.statement(depth + 1) for _ in range(self.random.randint(0, 2))]
        lines.append(self.attempt(self.pick([WRITES, UPDATES])) or "pass")
        self.variables = outer
        if self.counters and self.chance(0.25):
            jump = self.pick(["break", "break", "continue", "continue", "raise ValueError('stop')"])
            lines.insert(self.pick([0, len(lines)]), f"if {self.test()}: {jump}")
        return "".join(f"\n    {line}" for text in lines if text for line in text.splitlines())

    def compound(self, depth):
        if self.chance(0.4):
            head = f"if {self.test()}:{self.suite(depth)}"
            return head + (f"\nelse:{self.suite(depth)}" if self.chance(0.5) else "")
        i, trips = f"i{self.count}", self.pick([2, 9, 12, "n", "n + 2", min(self.extent(), 17)])
        heads = [f"for {i} in range({trips}):"] * 2
        head = self.pick([*heads, f"{i} = -1\nwhile {i} < {trips} - 1 and {self.test()}:\n    {i} += 1"])
        self.values[i] = 0
        self.counters.append(i)
        body = self.suite(depth)
        self.counters.pop()
        return head + body


def write_program(seed, smooth):
    writer = Writer(seed, smooth)
    with np.errstate(all="ignore"):
        statements = tuple(filter(None, [writer.statement(0) for _ in range(writer.random.randint(2, 12))]))
    text = "\n".join(statements)
    unused = [name for name in writer.variables if len(re.findall(rf"\b{name}\b", text)) == 1]
    results = dict.fromkeys([*unused, writer.variables[-1], writer.variable()])
    constants = {name: x for name, x in writer.constants.items() if re.search(rf"\b{name}\b", text)}
    return Program(writer.arguments, constants, statements, tuple(results))


def wrap_scalar_code(seed):
    """One of the tests' programs of branches, loops and objects, to go under a stack of transforms."""
    arguments = dict(zip("xysn", random_python.arguments(seed)))
    _, body = random_python.program(seed)
    comment = "\n".join(f"# {line}" for line in body.splitlines())
    call = f"{comment}\nnumber, array = scalar_code(x, y, s, n)"
    return Program(arguments, {}, (call,), ("np.float64(number)", "array"), scalar_seed=seed)
