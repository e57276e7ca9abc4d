"""A view of the square from above."""

import numpy as np
from PIL import Image, ImageDraw

from ppmarl.arrays import Array
from ppmarl.envs.drone.core import DroneSimulator

_PIXELS = 480
_MARGIN = 0.06  # Of the side.
_OVERSAMPLING = 2  # Pillow does not smooth the edges of shapes.


def draw(world: DroneSimulator) -> Array:
    """Its first copy, as [height, width, 3] bytes.

    Drones are blue with their reach, or grey once landed. Users are green when covered.
    """
    rules, size = world.rules, _PIXELS * _OVERSAMPLING
    per_side = size / (1 + 2 * _MARGIN)
    image = Image.new("RGB", (size, size), "white")
    pen = ImageDraw.Draw(image, "RGBA")

    def square_around(place: complex, radius: float) -> list[float]:
        """`place` is in metres, and `radius` in sides."""
        x, y = place.real / rules.side + _MARGIN, 1 - place.imag / rules.side + _MARGIN
        return [edge * per_side for edge in (x - radius, y - radius, x + radius, y + radius)]

    pen.rectangle(square_around(rules.side * (0.5 + 0.5j), 0.5), "#f6f7f9", "#9aa0a6", width=2)
    present = np.isfinite(world.targets[:, 0])
    covered, mark = world.covered()[present, 0], 0.014 if rules.targets <= 12 else 0.008
    for target, reached in zip(world.targets[present, 0], covered, strict=True):
        pen.rectangle(square_around(target, mark), "#1e9e50" if reached else "#d9482b")
    for drone, airborne in zip(world.drones[:, 0], np.isfinite(world.flying[:, 0]), strict=True):
        if airborne:
            reach = square_around(drone, rules.coverage_radius / rules.side)
            pen.ellipse(reach, "#2a6fdb30", "#2a6fdb", width=2)
        pen.ellipse(square_around(drone, 0.008), "#2a6fdb" if airborne else "#9aa0a6")
    label = f"step {world.time} of {rules.episode_steps}: {covered.sum()} of {len(covered)} covered"
    pen.text((_MARGIN * per_side, 10), label, "#202124", font_size=28)
    return np.array(image.reduce(_OVERSAMPLING))
