"""Actors as ONNX files, to run without ppmarl or torch."""

import importlib.util
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import msgspec
import torch
from torch import Tensor, nn

from ppmarl.errors import ConfigError, RunFolderError
from ppmarl.nn.heads import Head
from ppmarl.nn.networks import FederatedQ
from ppmarl.protocol.session import agent_address
from ppmarl.runs.folder import RunFolder
from ppmarl.runs.policy import ModuleSource, load_policy
from ppmarl.simulation.spaces import AgentSpec, Field
from ppmarl.storage import write_atomically


class _Sampling(nn.Module):
    """A head whose likeliest choices become draws, by Gumbel noise. Its numbers get none.

    ONNX Runtime gives like models in one process the same random numbers, and agents that draw
    alike play another policy. So each model draws for all the agents, and keeps its own part.
    """

    choices: Tensor

    def __init__(self, head: Head, agents: Sequence[AgentSpec], index: int) -> None:
        super().__init__()
        self.head, self.to_env = head, head.to_env
        widths = [agent.action.width for agent in agents]
        self._total, self._own = sum(widths), slice(sum(widths[:index]), sum(widths[: index + 1]))
        self.register_buffer("choices", torch.tensor(_choice_columns(agents[index].action)))

    def greedy(self, outputs: Tensor, mask: Tensor) -> Tensor:
        uniform = torch.rand_like(outputs[:, :1].expand(-1, self._total))[:, self._own]
        gumbel = -(-uniform.clamp(1e-20, 1 - 1e-7).log()).log()
        return self.head.greedy(outputs + self.choices * gumbel, mask)


def _choice_columns(field: Field) -> list[float]:
    parts = [x for part in field.parts for x in _choice_columns(part)]
    return parts or [float(field.kind == "choice")] * field.width


def export(
    path: str | Path,
    *,
    out: str | Path | None = None,
    actor_module: ModuleSource = None,
    algo: str | type | None = None,
    best: bool = False,
) -> dict[str, Path]:
    """Write `out/agent_N.onnx` for each agent in the folder, by default under `path/onnx`.

    Each maps `observation`, float32 [batch, width], to `action` as the environment takes it.
    A policy that was scored on sampled actions samples them in the model.
    An actor with memory also maps `state` to `next_state`; an episode starts from zeros.
    The model's `agent` metadata gives the agent's name and the layout of its observation.
    """
    if importlib.util.find_spec("onnxscript") is None:
        raise ConfigError("export needs its extra: pip install '.[onnx]'")
    policy = load_policy(path, actor_module=actor_module, algo=algo, best=best)
    if any(isinstance(actor.network, FederatedQ) for actor in policy.actors.values()):
        raise ConfigError(
            "a FedQ agent needs its teammates' values to act, so it has no actor to export"
        )
    folder = Path(out) if out else Path(path) / "onnx"
    task = RunFolder(path).read_manifest().task
    names = task.names
    files = {name: folder / f"{agent_address(names.index(name))}.onnx" for name in policy.actors}
    if taken := [file for file in files.values() if file.exists()]:
        raise RunFolderError(f"{taken[0]} exists; remove it, or choose another --out")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It lists every absent add-on.
    models = {}
    for name, actor in policy.actors.items():
        if policy.sampled and actor.spec.mask_width:
            actor.head = cast(Head, _Sampling(actor.head, task.agents, names.index(name)).eval())
        widths = [width for width in (actor.spec.observation_width, actor.state_size) if width]
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                program = torch.onnx.export(
                    actor,
                    tuple(torch.ones(2, width) for width in widths),
                    input_names=["observation", "state"][: len(widths)],
                    output_names=["action", "next_state"][: len(widths)],
                    dynamic_shapes=({0: "batch"},) * len(widths),
                    dynamo=True,
                    verbose=False,
                )
        except torch.onnx.OnnxExporterError as error:
            raise ConfigError(f"{name}'s actor cannot be exported: {error.__cause__!r}") from error
        assert program is not None
        for node in program.model.graph:
            node.metadata_props.clear()  # Stack traces, with this machine's paths.
        program.model.metadata_props["agent"] = msgspec.json.encode(actor.spec).decode()
        models[name] = program.model_proto.SerializeToString()
    folder.mkdir(parents=True, exist_ok=True)
    for name, model in models.items():
        write_atomically(files[name], model)
    return files
