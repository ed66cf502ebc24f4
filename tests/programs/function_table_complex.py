"""Calls that give complex values from real ones. See function_inputs.py for the parameters' names."""

import cmath

import numpy as np

from tests.helpers.optional import scipy
from tests.programs.function_inputs import each, named

LINES, PLANES = "fft ifft irfft hfft", "fft2 ifft2 fftn ifftn irfft2 irfftn"
REAL_LINES, REAL_PLANES = "rfft ihfft", "rfft2 rfftn"


def both(names):
    return named(np.fft, names) + named(scipy.fft, names)


def parts(z):
    return [(np.real(x), np.imag(x)) for x in (z if isinstance(z, tuple) else [z])]


def lines(f, x):
    y = np.pad(x, (0, 1))  # NumPy's irfft reads memory that is not its own if it lengthens an empty axis
    return parts((f(x), f(y, 5, 0, "ortho"), f(y, 3, norm="forward"), f(y, 8)))


def planes(f, T):
    U = np.pad(T, (0, 1))
    return parts((f(T), f(U, (6, 3), (2, 0), "ortho"), f(U, (2, 6), (0, 1), "forward")))


def waves(f, x):
    return [f(x, type, n, axis, norm) for type in (1, 2, 3, 4) for n, axis, norm in WAVES]


def written(x, y):
    z = x + 1j * y
    z.real[0] = z.imag[1]
    z[1:].imag *= 2
    z.T.imag[:, 0] += z.real[2]
    z.real = z.real * 3
    return parts(z)


def eigen(A):
    w, v = (x.astype(np.result_type(A, 1j)) for x in np.linalg.eig(A - 2 * A.T))
    return parts((w, v, np.linalg.eigvals(A).astype(w.dtype)))


WAVES = [(None, -1, None), (5, 0, "ortho"), (3, 1, "forward")]
CMATH = "exp log log10 sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh phase polar"

ROWS = [
    *each(lines, *both(f"{LINES} {REAL_LINES}")),
    *each(planes, *both(f"{PLANES} {REAL_PLANES}"), *named(scipy.fft, "hfft2 hfftn ihfft2 ihfftn")),
    *each(waves, *named(scipy.fft, "dct idct dst idst")),
    *each(
        lambda f, T: (f(T), f(T, 3, (2, 5), (2, 0), "ortho"), f(T.real, 1, orthogonalize=True)),
        *named(scipy.fft, "dctn idctn dstn idstn"),
    ),
    *each(lambda f, x: (f(x), f(x, 1)), *both("fftshift ifftshift")),
    *each(lambda f, a: (f(5, float(a.real)), f(4, float(a.real))), *both("fftfreq rfftfreq")),
    lambda x, y: (np.angle(x + 1j * y), np.angle(x, deg=True), *parts(np.sort_complex(x))),
    lambda a: parts(
        (
            np.complex64(a.astype(np.complex64)).astype(complex) * 0,
            np.complex128(a),
            complex(a) * 2j,
            complex(2, a.real).conjugate(),
        )
    ),
    written,
    eigen,
    lambda w: parts((np.poly(w),)),
    lambda w: parts((np.real_if_close(w.real + 0j),)),
    *each(lambda f, p: parts(f(p)), *named(np.emath, "sqrt log log2 log10 arccos arcsin arctanh")),
    lambda w: parts(np.roots(w).astype(np.result_type(w, 1j))),
    *each(lambda f, a, b: parts(f(complex(a.real, -3 * b.real))), *named(cmath, CMATH)),
    *each(lambda f, a: f(complex(a)), cmath.isnan, cmath.isinf, cmath.isfinite),
    lambda a, b: (parts(cmath.rect(a.real, b.real)), cmath.isclose(a, b), cmath.isclose(a, a * (1 + 1e-12j))),
]
