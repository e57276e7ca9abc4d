"""An exchange's bytes and time, against the number of agents and of rows."""

from ppmarl.arrays import State
from ppmarl.audit.records import Request
from ppmarl.bench.exchanges import TimedExchange
from ppmarl.bench.timing import median_ms
from ppmarl.errors import SchemeError
from ppmarl.schemes import load_scheme
from ppmarl.team.critics import supported_critics

USUAL_AGENTS, USUAL_ROWS = 3, 2048
_AGENTS, _ROWS = (3, 8, 16, 32, 64), (512, 2048, 8192, 32_768)
_PATIENCE_MS = 5000


def measure_scaling(request: Request) -> State:
    """A series stops after its first slow point, so that a slow scheme still finishes."""
    scheme, points = load_scheme(request.scheme, request.settings.get("scheme_args")), []
    series = {
        "agents": [(agents, USUAL_ROWS) for agents in _AGENTS],
        "rows": [(USUAL_AGENTS, rows) for rows in _ROWS],
    }
    for critic in (name for name in supported_critics(scheme) if name != "relu"):
        for varied, sizes in series.items():
            for agents, rows in sizes:
                try:
                    exchange = TimedExchange(scheme, critic, agents, rows)
                except SchemeError:
                    break
                turns = 1 if request.quick else 5
                [ms] = median_ms({"": exchange}, turns).values()
                point = {"critic": critic, "varied": varied, "agents": agents, "rows": rows}
                points.append(point | {"ms": ms, "bytes": exchange.bytes / turns})
                if ms * turns > _PATIENCE_MS:
                    break
    return {"points": points}
