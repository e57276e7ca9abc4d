"""An episode as an animated picture."""

import inspect
import io
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image

from ppmarl.errors import ConfigError, RunFolderError, TaskError
from ppmarl.simulation.apis import running
from ppmarl.simulation.scoring import Act
from ppmarl.simulation.simulator import Simulator
from ppmarl.storage import write_atomically

MOST_FRAMES = 1000
_FORMATS = {".gif": "GIF", ".webp": "WEBP"}
_LARGEST_SIDE = 640
_USUAL_FPS, _FASTEST_FPS = 10, 50  # Viewers slow a faster GIF down.


class Film:
    """Frames, each kept as a PNG, since raw ones would fill a gigabyte."""

    def __init__(self, path: Path, fps: float | None = None) -> None:
        if path.suffix.lower() not in _FORMATS:
            raise ConfigError(f"a video's name must end in {' or '.join(_FORMATS)}, not {path}")
        self._path, self._fps = path, min(fps or _USUAL_FPS, _FASTEST_FPS)
        self._frames: list[io.BytesIO] = []

    def add(self, frame: Any) -> None:
        pixels = np.asarray(frame)
        if pixels.shape[2:] not in ((3,), (4,)) or pixels.dtype.kind not in "iu":
            raise TaskError(
                "the task has no video: render() must give [height, width, 3] bytes, "
                f"and gave {frame!r:.40}"
            )
        image = Image.fromarray(pixels[..., :3].astype(np.uint8))
        image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
        self._frames.append(io.BytesIO())
        image.save(self._frames[-1], "PNG", compress_level=1)

    def save(self) -> None:
        images: Iterator[Image.Image] = (Image.open(x) for x in self._frames)
        file, kind = io.BytesIO(), _FORMATS[self._path.suffix.lower()]
        next(images).save(
            file, kind, save_all=True, append_images=images, duration=1000 / self._fps, loop=0
        )
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, file.getvalue())
        except OSError as error:
            raise RunFolderError(f"cannot write {self._path}: {error.strerror}") from error


class Filmed(Simulator, Protocol):
    def footage(self) -> Film | None:
        """Its first episode so far."""


def render(env: Any) -> Any:
    with running("when asked to render"):
        core = getattr(env, "unwrapped", env)
        if "mode" in inspect.signature(core.render).parameters:  # Gym's older interface.
            return core.render(mode="rgb_array")
        return env.render()


def record_episode(simulator: Filmed, act: Act) -> None:
    """Play the one copy's first episode, and save its film."""
    with closing(simulator):
        for step in range(MOST_FRAMES - 1):
            if simulator.step(act(*simulator.observe(), np.array([step == 0]))).ended[0]:
                break
        film = simulator.footage()
    assert film is not None
    film.save()
