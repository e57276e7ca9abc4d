"""The conformance kit. It finds mistakes in a scheme's code; it cannot prove the scheme secure."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ppmarl.errors import SchemeError
from ppmarl.schemes.base import Scheme, Workload
from ppmarl.schemes.conformance import behaviour, secrecy
from ppmarl.schemes.conformance.costs import Cost, measure_costs
from ppmarl.schemes.conformance.rig import Fault, NotApplicable, Rig, reference_workloads
from ppmarl.schemes.registry import declared, is_built_in, load_scheme

Checks = Mapping[str, Callable[[Rig], None]]


class ConformanceError(SchemeError):
    """A scheme failed one of the checks."""

    def __init__(self, scheme: str, faults: dict[str, str]) -> None:
        lines = "".join(f"\n  {check}: {fault}" for check, fault in faults.items())
        super().__init__(f"scheme {scheme!r} fails the conformance kit:{lines}")
        self.faults = faults


@dataclass(frozen=True)
class Report:
    scheme: str
    passed: list[str]
    skipped: list[str]
    """Checks of what the scheme does not claim. They were not run."""
    costs: list[Cost]
    notes: dict[str, str]
    """By check: why it was skipped, or its workloads if it passed on only some."""


def _run(
    scheme: Scheme, kind: str, workload: Workload, checks: Checks
) -> tuple[Rig, dict[str, str]]:
    """With the checks that do not apply, and why."""
    try:
        rig = Rig(scheme, workload)
    except Exception as error:
        raise ConformanceError(scheme.name, {"key generation": _words(error, kind)}) from error
    faults, skipped = {}, {}
    for name, check in checks.items():
        try:
            check(rig)
        except NotApplicable as reason:
            skipped[name] = str(reason)
        except Exception as error:
            faults[name] = _words(error, kind)
    if faults:
        raise ConformanceError(scheme.name, faults)
    return rig, skipped


def _words(error: Exception, kind: str) -> str:
    return f"{error if isinstance(error, Fault) else repr(error)} ({kind})"


def check_scheme(scheme: Scheme | str) -> Report:
    """Run every check on every kind of workload that the scheme declares; raise on any fault."""
    scheme = load_scheme(scheme) if isinstance(scheme, str) else declared(scheme)
    checks = behaviour.CHECKS | (secrecy.CHECKS if scheme.security_bits else {})
    costs: list[Cost] = []
    notes = {x: "the scheme declares no security" for x in secrecy.CHECKS if x not in checks}
    skipped_by_kind = {}
    for kind, workload in reference_workloads(scheme).items():
        rig, skipped_by_kind[kind] = _run(scheme, kind, workload, checks)
        costs += measure_costs(rig, kind)
    passed = []
    for name in checks:
        if kinds := [kind for kind, skipped in skipped_by_kind.items() if name not in skipped]:
            passed.append(name)
        if len(kinds) < len(skipped_by_kind):
            notes[name] = f"only for {', '.join(kinds)}" if kinds else skipped_by_kind["sums"][name]
    return Report(scheme.name, passed, [x for x in notes if x not in passed], costs, notes)


def check_claims(scheme: Scheme, workload: Workload) -> None:
    """The quick checks that a plug-in must pass before a run claims any protection for it."""
    if is_built_in(scheme) or not scheme.security_bits:
        return
    for kind, reference in reference_workloads(scheme).items():
        if workload.needs <= reference.needs:
            _run(scheme, kind, reference, {"arithmetic": behaviour.arithmetic} | secrecy.CHECKS)
            return
