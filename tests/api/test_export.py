"""Exports, built by the system's C compiler and run without Python."""

import re
import subprocess

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.lowering.target import host
from tests.helpers.optional import require_c_compiler, scipy

RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=5)


@pytest.fixture
def run_c(tmp_path):
    """Compiles the body of `main`, with the export `f`. Gives what it writes."""
    require_c_compiler()

    def run(body, before="", name="f"):
        includes = "".join(f"#include <{x}.h>\n" for x in ("stdio", "stdlib", "string", "pthread"))
        (tmp_path / "main.c").write_text(
            f'{includes}#include "{name}.h"\n{before}\nint main(void) {{ {body} }}'
        )
        flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic"]
        subprocess.run(["cc", *flags, "main.c", f"{name}.o", "-lm", "-pthread"], cwd=tmp_path, check=True)
        return subprocess.run([tmp_path / "a.out"], capture_output=True, check=True).stdout

    return run


def call_in_c(run_c, header, inputs, outputs):
    """The outputs' bytes, and then those of the arguments that it changes."""
    declared = re.findall(r"^    (const )?(\w+) (\**)(\w+),$", header, re.MULTILINE)
    lines, passed, shown = [], [], []
    for (_, cls, stars, name), x in zip(declared, [*inputs, *outputs], strict=True):
        data = np.asarray(x).tobytes() if name.startswith("in") else bytes(np.asarray(x).nbytes)
        lines.append(
            f"static _Alignas(8) unsigned char {name}[] = {{{', '.join(map(str, data + bytes(1)))}}};"
        )
        passed.append(f"{'' if stars else '*'}({cls} *){name}")
        shown += [(name.startswith("in"), f"fwrite({name}, 1, {len(data)}, stdout);")] * ("out_" in name)
    writes = [line for _, line in sorted(shown, key=lambda pair: pair[0])]
    dirty = "char *s = malloc(f_SCRATCH_BYTES + 1); memset(s, 255, f_SCRATCH_BYTES + 1);"
    calls = f"{dirty} if (f({', '.join(passed)}, s + 1)) return 1;"
    return run_c("\n".join([*lines, calls, *writes]))


def network(params, x):
    return np.mean(np.tanh(x @ params["w"] + params["b"]) ** 2)


def flight(speed, drag):
    y, v = 1.0, speed
    while y > 0:
        y, v = y + 0.001 * v, v - 0.001 * (9.81 + drag * v)
    return v * np.sin(1e22 * drag) % 3


def discarding(x):
    return np.sum(np.where(x > 0, np.sqrt(x) * np.log(x), 0.0) * np.linspace(0, 1, len(x)))


def stamped(field, k, amount):
    field[k : k + 2] += amount
    return field[k]


def shifted(x):
    x[:] = np.roll(x, 1) * TABLE


CASES = {
    "scalars": (gf.GradAll(flight), (3.0, 0.1)),
    "products": (
        gf.Grad(network),
        ({"w": RNG.normal(size=(96, 80)), "b": np.zeros(80)}, RNG.normal(size=(200, 96))),
    ),
    "threads": (gf.Grad(lambda x: np.sum(np.exp(np.sin(np.arange(300_000) * x)))), (np.float32(0.3),)),
    "not finite": (gf.Grad(discarding), (np.linspace(-1, 1, 4001),)),
    "complex": (gf.Grad(lambda z, w: np.sum(abs(z * w))), (np.array([1 + 2j, -3j], "c8"), 2 - 1j)),
    "small types": (
        lambda x, k, flag: (np.sort(x) + k, ~flag),
        (np.array([3, 1], "i2"), np.int8(-3), np.True_),
    ),
    "in place": (stamped, (np.ones(5000), np.int64(7), 2.0)),
    "copied back": (shifted, (np.arange(5.0),)),
    "empty": (lambda x: (2 * x, x.sum()), (np.zeros(0),)),
}


@pytest.mark.parametrize("case", CASES)
def test_c_gets_the_very_numbers_of_jit(case, run_c, tmp_path):
    f, args = CASES[case]
    jitted, inputs = gf.Jit(f), gf.tree.leaves(args)
    jitted.export(tmp_path / "f", *args)
    changed = gf.tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, args)
    outputs = gf.tree.leaves(jitted(*changed))
    written = [y for x, y in zip(inputs, gf.tree.leaves(changed)) if not np.array_equal(x, y)]
    expected = b"".join(np.asarray(y).tobytes() for y in outputs + written)
    assert call_in_c(run_c, (tmp_path / "f.h").read_text(), inputs, outputs) == expected


def test_a_baseline_uses_no_wide_register(run_c, tmp_path):
    f, args = CASES["products"]
    gf.Jit(f).export(tmp_path / "f", *args, cpu="baseline")
    outputs = gf.tree.leaves(f(*args))
    found = call_in_c(run_c, (tmp_path / "f.h").read_text(), gf.tree.leaves(args), outputs)
    np.testing.assert_allclose(
        np.frombuffer(found), np.concatenate([np.ravel(y) for y in outputs]), atol=1e-14
    )
    if host().is_x86:
        code = subprocess.run(["objdump", "-d", tmp_path / "f.o"], capture_output=True, text=True).stdout
        assert "xmm" in code and not re.search("[yz]mm|vfmadd", code)
    with pytest.raises(ValueError, match="baseline"):
        gf.Jit(f).export(tmp_path / "f", *args, cpu="pentium")


def test_errors_are_status_codes_and_leave_arguments_alone(run_c, tmp_path):
    def f(x, k):
        x[0] = 9.0
        assert x[k] > 0, 'not "positive" */ ??/ \\ é'
        return x[k]

    gf.Jit(f).export(tmp_path / "f", np.ones(3), 1)
    body = """double x[] = {1, -1, 2}, y;
        puts(f_error(f(x, 3, &y, NULL))); puts(f_error(f(x, 1, &y, NULL))); printf("%g\\n", x[0]);
        puts(f_error(f(x, -1, &y, NULL))); printf("%g %g", x[0], y);"""
    line = f.__code__.co_firstlineno + 2
    assert run_c(body).decode().splitlines() == [
        f"IndexError at test_export.py:{line}",
        f'AssertionError at test_export.py:{line}: not "positive" */ ??/ \\ é',
        "1",
        "no error",
        "9 2",
    ]


def test_threads_may_call_it_at_once(run_c, tmp_path):
    jitted = gf.Jit(gf.Grad(flight))
    jitted.export(tmp_path / "f", 3.0, 0.1)
    before = """static void *work(void *at) {
        double *x = at, value;
        for (int k = 0; k < 300; k++) if (f(x[0], 0.1, &value, x + 1, NULL)) abort();
        return NULL; }"""
    body = """pthread_t threads[4]; double x[4][2] = {{1}, {2}, {3}, {4}};
        for (int k = 0; k < 4; k++) pthread_create(threads + k, NULL, work, x[k]);
        for (int k = 0; k < 4; k++) pthread_join(threads[k], NULL);
        fwrite(x, 8, 8, stdout);"""
    for speed, slope in np.frombuffer(run_c(body, before)).reshape(4, 2):
        assert slope == jitted(float(speed), 0.1).grads


def test_a_result_whose_length_depends_on_values_is_handed_over(run_c, tmp_path):
    gf.Jit(lambda x: x[x > 0]).export(tmp_path / "f", np.ones(3))
    body = """double x[] = {1, -1, 2}, *y; int64_t n;
        if (f(x, &y, &n, NULL)) return 1;
        fwrite(y, 8, n, stdout); free(y);"""
    assert np.frombuffer(run_c(body)).tolist() == [1, 2]


def test_what_the_trace_depends_on_is_no_parameter(run_c, tmp_path):
    gf.Jit(lambda x, axis, how: getattr(x, how)(axis)).export(tmp_path / "f", np.ones((2, 2)), 1, how="sum")
    assert "fixed as they were at the export: axis." in (tmp_path / "f.h").read_text()
    assert run_c('double x[] = {1, 2, 3, 4}, y[2]; f(x, y, NULL); printf("%g %g", y[0], y[1]);') == b"3 7"


@pytest.mark.parametrize("name", ["kernel", "gf_poll", "table0", "f_1"])
def test_names_and_keys_stay_text(name, run_c, tmp_path):
    keys = ["*/ #error", "/*", "int", "é\n??/", "a b", "a_b", "\\"]
    jitted = gf.Jit(lambda scratch: sum(scratch.values()))
    jitted.export(tmp_path / name, dict.fromkeys(keys, 1.0))
    assert run_c(f'double y; {name}(1, 2, 3, 4, 5, 6, 7, &y, NULL); printf("%g", y);', name=name) == b"28"


@pytest.mark.parametrize(
    "name",
    ["my-model", "2d", "f.o", "int", "sin", "exp", "size_t", "SIZE_MAX", "isfinite", "_f", "é", 'f"\n', ""],
)
def test_a_file_name_that_c_cannot_use_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match="named after the file"):
        gf.Jit(lambda x: x).export(f"{tmp_path}/{name}", 1.0)
    assert not list(tmp_path.iterdir())


def printing(x):
    gf.debug_print(x)


OPAQUE = gf.Custom(np.cbrt, result_like=lambda x: x)
NEEDING_PYTHON = {
    "solve": lambda x: np.linalg.solve(x, x),
    "fft": lambda x: np.fft.fft(x),
    "drawing": lambda x: x + RNG.normal(),
    "debug_print": printing,
    "cbrt": lambda x: OPAQUE(x),
    "j1": lambda x: scipy.special.j1(x),
}


@pytest.mark.parametrize("name", NEEDING_PYTHON)
def test_what_needs_python_or_lapack_is_refused_by_name(name, tmp_path):
    with pytest.raises(gf.TransformError, match=f"{name}.* cannot be exported") as caught:
        gf.Jit(NEEDING_PYTHON[name]).export(tmp_path / "f", np.eye(12))
    assert caught.value.location.file == __file__
    assert not list(tmp_path.iterdir())
