"""CPU time and size of each operation, on 2,048 rows."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ppmarl.schemes.base import Capability
from ppmarl.schemes.conformance.rig import Rig

COST_ROWS = 2048
_PATIENCE = 0.02


@dataclass(frozen=True)
class Cost:
    workload: str
    operation: str
    ms: float
    size: int | None


def measure_costs(rig: Rig, workload: str) -> list[Cost]:
    costs = []

    def timed(name: str, operation: Callable[..., Any], *operands: Any) -> Any:
        start, calls = time.process_time(), 0
        while not calls or time.process_time() - start < _PATIENCE:
            result = operation(*operands)
            calls += 1
        size = len(result) if isinstance(result, bytes) else None
        costs.append(Cost(workload, name, (time.process_time() - start) / calls * 1e3, size))
        return result

    evaluator, values = rig.evaluator, rig.draw(COST_ROWS)

    def encrypt() -> bytes:
        rig.next_round()
        return rig.encrypt(0, values)

    timed("load", rig.load, 0, timed("encrypt", encrypt), COST_ROWS)
    hidden = rig.hide(values)
    vector, result = hidden[0], rig.add_up(hidden)
    timed("add", evaluator.add, *hidden[:2])
    if rig.can(Capability.SCALE):
        result = timed("scale", evaluator.scale, vector, 0.3)
    if rig.can(Capability.SCALE_ROWS):
        result = timed("scale rows", evaluator.scale_rows, result, values)
    if rig.can(Capability.MULTIPLY):
        result = timed("multiply", evaluator.multiply, vector, result)
    timed("decrypt", rig.decrypt, timed("reply", rig.reply, [result]))
    return costs
