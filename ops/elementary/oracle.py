"""The right answers, sharing no constant and no step with the definitions.

NumPy's f64 function gives an estimate. Where all that lies within `ERROR_BOUND` of it rounds to one
f32, that is the answer. MPFR decides the rest.
"""

from collections.abc import Callable

import numpy as np

from conformance.ops.types import Array, bits_of

# Relative, and at least 4,096 places of an f64. NumPy's loosest implementations allow themselves 4.
ERROR_BOUND = 2.0**-40

# Both exponentials are monotonic, and round to 0 or infinity well inside this. Past it NumPy is slow.
_SATURATED = 200.0

ESTIMATES: dict[str, Callable[[Array], Array]] = {
    "exp": lambda x: np.exp(np.clip(x, -_SATURATED, _SATURATED)),
    "exp2": lambda x: np.exp2(np.clip(x, -_SATURATED, _SATURATED)),
    "log": np.log,
    "log2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def correctly_rounded(name: str, x: Array) -> Array:
    result, doubtful = rounded_estimate(name, x, ERROR_BOUND)
    if doubtful.any():
        result[doubtful] = by_mpfr(name, x[doubtful])
    return result


def rounded_estimate(name: str, x: Array, margin: float) -> tuple[Array, Array]:
    """The estimate as an f32, and where a relative error of `margin` could change that."""
    estimate = ESTIMATES[name](x.astype(np.float64))
    inner, outer = ((estimate * factor).astype(np.float32) for factor in (1 - margin, 1 + margin))
    return inner, bits_of(inner) != bits_of(outer)


def by_mpfr(name: str, x: Array) -> Array:
    """Rounded once, by MPFR, to f32's precision and range. Slow."""
    import gmpy2

    with gmpy2.ieee(32):
        # MPFR's reciprocal root of -0 is +inf, where IEEE 754 has -inf.
        rsqrt = lambda value: gmpy2.rec_sqrt(value) if value else 1 / value  # noqa: E731
        function = rsqrt if name == "rsqrt" else getattr(gmpy2, name)
        return np.array([float(function(gmpy2.mpfr(value))) for value in x.tolist()], np.float32)
