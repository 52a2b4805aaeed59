"""Activations as polynomials on vectors, and the epilogue of a dense layer.

Each is worked out from |x|, clamped as an integer: that raises no flag for a NaN, and keeps every
step but the last clear of overflow and underflow.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from rankone.codegen.types import Type
from rankone.codegen.values import Value, constant, maximum, minimum, multiply_add, select
from rankone.kernels.epilogues.epilogue import Epilogue, Site
from rankone.kernels.numbers.elements import Element, convert

# Tables are by the float's width. Coefficients come highest power first, from
# mpmath.chebyfit(f, interval, terms) at 50 digits, with enough terms to be within half an ulp.
# fmt: off
_EXP_TERMS = {  # f(r) = (exp(r) - 1 - r) / r² on [-0.35, 0.35]
    32: (
        0.0013926919, 0.008363767, 0.04166655, 0.16666573, 0.5,
    ),
    64: (
        2.0915433598076003e-09, 2.5106262550879078e-08, 2.755727183153613e-07,
        2.755725286336732e-06, 2.480158732699005e-05, 0.00019841269876840357, 0.0013888888888883332,
        0.008333333333325551, 0.04166666666666667, 0.1666666666666667, 0.5,
    ),
}
_NORMAL_TERMS = {  # f(u) = (t + 1)·Φ(-t)·exp(t²/2), where u = (t - 4) / (t + 4)
    32: (  # on [-1, 0.58]
        9.11194e-05, 0.00072531326, -0.00041232532, -0.005053844, 0.01796636, -0.032183945,
        0.02859751, 0.013998537, -0.096703395, 0.47205323,
    ),
    64: (  # on [-1, 0.82]
        1.36417656430626e-10, 4.191232532363999e-09, 1.1428700365357997e-08,
        -1.8390566256307508e-08, -1.0102315338082494e-07, 2.152565113498094e-09,
        5.42919922496253e-07, 4.0257459085159635e-07, -2.6077552623344903e-06,
        -3.430763709396807e-06, 1.3624981176105987e-05, 2.1249473129459973e-05,
        -8.785273591703383e-05, -9.443011844219403e-05, 0.0006948970377166051,
        -0.00028562311643618945, -0.005002378585148364, 0.017936097481025925, -0.032197837428356524,
        0.028600364053506147, 0.013999634724430344, -0.09670347732652539, 0.47205320650984467,
    ),
}
# fmt: on
_FRACTION_BITS = {32: 23, 64: 52}
# Below minus these, silu and gelu round to zero.
_LOGISTIC_END, _NORMAL_END = {32: 110.0, 64: 753.0}, {32: 14.5, 64: 38.7}
_TANH_END = 20.0  # from here on it rounds to 1
_NEGLIGIBLE = 60  # halvings after which a term is lost beside 1
# ln 2 in two parts. The first is short enough to be multiplied exactly, even without an FMA.
_LN2 = {32: (0.693145751953125, 1.4286068e-06), 64: (0.6931471803691238, 1.9082149292705877e-10)}


def _bits(x: Value) -> Value:
    return x.view(Type("int", x.type.bits))


def _magnitude(x: Value) -> Value:
    """The bits of |x|, which are ordered as the magnitudes are, with NaN last."""
    return _bits(x) & (1 << x.type.bits - 1) - 1


def _sign(x: Value) -> Value:
    return _bits(x) & 1 << x.type.bits - 1


def _exceeds(x: Value, bound: float) -> Value:
    return _magnitude(x) > _bits(constant(bound, x.type))


def _tiny(x: Value) -> float:
    """A magnitude that is lost beside 1, though its square is far from underflow."""
    return 2.0 ** -(_FRACTION_BITS[x.type.bits] + 4)


def _clamped(x: Value, end: float) -> Value:
    low, high = (_bits(constant(bound, x.type)) for bound in (_tiny(x), end))
    return minimum(maximum(_magnitude(x), low), high).view(x.type.scalar)


def _polynomial(terms: Sequence[float], x: Value) -> Value:
    return reduce(lambda y, term: multiply_add(y, x, term), terms[1:], constant(terms[0], x.type))


def half_to_the(power: Value, real: Type) -> Value:
    """2^-power, which must be a normal number."""
    fraction = _FRACTION_BITS[real.bits]
    bias = (1 << real.bits - fraction - 2) - 1
    return (bias - power << fraction).view(real.scalar)


def _decay(t: Value, correction: Value | None = None) -> tuple[Value, Value]:
    """p and an integer h such that exp(-t - correction) = (1 + p)·2^-h."""
    high, low = _LN2[t.type.bits]
    # The sum's last place is 1, so the adder rounds to an integer and leaves it in the low bits.
    shifter = constant(2.0 ** _FRACTION_BITS[t.type.bits], t.type)
    shifted = multiply_add(t if correction is None else t + correction, 1 / math.log(2), shifter)
    h = shifted - shifter
    r = multiply_add(h, high, -t)
    r = multiply_add(h, low, r) if correction is None else r + multiply_add(h, low, -correction)
    p = multiply_add(r * r, _polynomial(_EXP_TERMS[t.type.bits], r), r)
    return p, _bits(shifted) - _bits(shifter)


def _beside_one(h: Value, real: Type) -> Value:
    """2^-h, for a term that is added to 1 and so has no need to underflow."""
    return half_to_the(minimum(h, _NEGLIGIBLE), real)


def _left_tail(x: Value, end: float, factor: Value, y: Value, h: Value) -> Value:
    """factor·y, times 2^-h where x is negative. Only the last product can be subnormal."""
    h = select(_bits(x) < 0, h, 0)
    first = (h.to(Type("uint", h.type.bits)) >> 1).to(h.type)
    gone = (_bits(x) < 0) & _exceeds(x, end)
    kept = select(gone, _sign(factor).view(x.type.scalar), factor)
    return kept * y * half_to_the(first, x.type) * half_to_the(h - first, x.type)


def _logistic(x: Value, factor: Value) -> Value:
    end = _LOGISTIC_END[x.type.bits]
    p, h = _decay(_clamped(x, end))
    power = _beside_one(h, x.type)
    ratio = select(_bits(x) < 0, p + 1.0, 1.0) / (multiply_add(p, power, power) + 1.0)
    return _left_tail(x, end, factor, ratio, h)


def relu(x: Value) -> Value:
    return select(_bits(x) < 0, 0.0, x)


def gelu(x: Value) -> Value:
    """x·Φ(x), where Φ(-t) is exp(-t²/2) times a smooth function, and Φ(t) = 1 - Φ(-t)."""
    width = x.type.bits
    t = _clamped(x, _NORMAL_END[width])
    # exp would magnify the rounding of t², so t's leading half is squared on its own, exactly.
    lead = (_bits(t) & -1 << _FRACTION_BITS[width] // 2 + 1).view(x.type.scalar)
    p, h = _decay(0.5 * lead * lead, 0.5 * (t - lead) * (t + lead))
    smooth = _polynomial(_NORMAL_TERMS[width], (t - 4.0) / (t + 4.0)) / (t + 1.0)
    tail = multiply_add(smooth, p, smooth)
    share = select(_bits(x) < 0, tail, multiply_add(-tail, _beside_one(h, x.type), 1.0))
    return _left_tail(x, _NORMAL_END[width], x, share, h)


def silu(x: Value) -> Value:
    return _logistic(x, x)


def tanh(x: Value) -> Value:
    """-e / (e + 2) with the sign of x, where e = exp(-2|x|) - 1."""
    p, h = _decay(2.0 * _clamped(x, _TANH_END))
    power = half_to_the(h, x.type)
    e = multiply_add(p, power, power - 1.0)
    signed = _magnitude(e / (e + 2.0)) | _sign(x)
    return select(_exceeds(x, _tiny(x)), signed.view(x.type.scalar), x)


def sigmoid(x: Value) -> Value:
    return _logistic(x, constant(1.0, x.type))


ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    activation.__name__: activation for activation in (relu, gelu, silu, tanh, sigmoid)
}


@dataclass(frozen=True)
class Layer(Epilogue):
    """activation(S + bias), worked in the type of the sums. The parameters are the bias."""

    bias: Element | None
    activation: str | None

    vectors = 2  # an activation is one long chain, so it takes two to keep a core busy

    def apply(self, sums: Value, total: Element, site: Site) -> Value:
        if self.bias:
            sums += convert(site.column.read(site.parameters, self.bias), self.bias, total)
        if self.activation:
            sums = select(_exceeds(sums, math.inf), sums, ACTIVATIONS[self.activation](sums))
        return convert(sums, total, self.c)
