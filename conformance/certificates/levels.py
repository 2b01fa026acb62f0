"""What each level runs. What it must have run is stated apart, in scope.py."""

from dataclasses import dataclass

from conformance.certificates.document import LevelName
from conformance.checks.arrays import check_array_determinism, check_array_parity
from conformance.checks.bench import DEFAULT_CASES
from conformance.checks.claims import check_claims
from conformance.checks.determinism import check_determinism
from conformance.checks.laws import check_laws
from conformance.checks.literals import check_literals
from conformance.checks.parity import check_parity
from conformance.checks.replay import check_array_vectors, check_pin, check_vectors
from conformance.checks.rewrites import check_rewrites
from conformance.plan import Command


@dataclass(frozen=True)
class Stage:
    """One opening of the devices."""

    name: str
    command: Command
    cases: int = DEFAULT_CASES
    optimise: bool = True

    def check_name(self, check: str) -> str:
        """What the certificate calls a check of this stage."""
        return "unoptimised" if check == "parity" and not self.optimise else check


@dataclass(frozen=True)
class Level:
    stages: tuple[Stage, ...]
    cases: int = DEFAULT_CASES  # of scalar parity
    array_cases: int = DEFAULT_CASES
    sweeps: bool = False


_CASES = 1 << 20
_ARRAY_CASES = 2 * _CASES  # the largest batch has half as many elements

_QUICK = Command(
    (check_parity, check_determinism, check_vectors),
    replays=True,
    arrays_on_each_backend=(check_array_parity, check_array_vectors),
    on_each_device=(check_claims,),
)
_SHARED = Command(
    (check_literals, check_rewrites, check_determinism, check_laws, check_vectors, check_pin),
    replays=True,
    arrays_on_each_backend=(
        check_array_parity,
        check_array_determinism,
        check_laws,
        check_array_vectors,
        check_pin,
    ),
    on_each_device=(check_claims,),
)
_STANDARD = (
    Stage("alone", Command((check_parity,), packs_ops=False), _CASES),
    Stage("shared", _SHARED, _ARRAY_CASES),
    Stage(
        "unoptimised", Command((check_parity,), arrays_on_each_backend=(check_array_parity,)), optimise=False
    ),
)

LEVELS: dict[LevelName, Level] = {
    "quick": Level((Stage("quick", _QUICK),)),
    "standard": Level(_STANDARD, _CASES, _ARRAY_CASES),
    "exhaustive": Level(_STANDARD, _CASES, _ARRAY_CASES, sweeps=True),
}
