"""The conformance kit. It finds mistakes in a scheme's code; it cannot prove the scheme secure."""

from dataclasses import dataclass

from ppmarl.errors import SchemeError
from ppmarl.schemes.base import Scheme
from ppmarl.schemes.conformance import behaviour, secrecy
from ppmarl.schemes.conformance.costs import Cost, measure_costs
from ppmarl.schemes.conformance.rig import Fault, Rig, reference_workloads
from ppmarl.schemes.registry import declared, load_scheme


class ConformanceError(SchemeError):
    def __init__(self, scheme: str, faults: dict[str, str]) -> None:
        lines = "".join(f"\n  {check}: {fault}" for check, fault in faults.items())
        super().__init__(f"scheme {scheme!r} fails the conformance kit:{lines}")
        self.faults = faults


@dataclass(frozen=True)
class Report:
    scheme: str
    passed: list[str]
    skipped: list[str]
    """The secrecy checks, for a scheme that declares no security."""
    costs: list[Cost]


def check_scheme(scheme: Scheme | str) -> Report:
    """Run every check on every kind of workload that the scheme declares; raise on any fault."""
    scheme = load_scheme(scheme) if isinstance(scheme, str) else declared(scheme)
    checks = behaviour.CHECKS | (secrecy.CHECKS if scheme.security_bits else {})
    faults: dict[str, str] = {}
    costs: list[Cost] = []
    for kind, workload in reference_workloads(scheme).items():
        name = "key generation"
        try:
            rig = Rig(scheme, workload)
        except Exception as error:
            raise ConformanceError(scheme.name, {name: f"{error!r} ({kind})"}) from error
        for name, check in checks.items():
            try:
                check(rig)
            except Exception as error:
                faults.setdefault(
                    name, f"{error if isinstance(error, Fault) else repr(error)} ({kind})"
                )
        if faults:
            raise ConformanceError(scheme.name, faults)
        costs += measure_costs(rig, kind)
    skipped = [name for name in secrecy.CHECKS if name not in checks]
    return Report(scheme.name, list(checks), skipped, costs)
