"""A view of the square from above."""

import numpy as np
from PIL import Image, ImageDraw

from ppmarl.arrays import Array
from ppmarl.envs.drone.core import COVERAGE_RADIUS, SIDE, target_gaps

_PIXELS = 480
_MARGIN = 60.0
_OVERSAMPLING = 2  # Pillow does not smooth the edges of shapes.


def draw(drones: Array, targets: Array, caption: str) -> Array:
    """[height, width, 3] bytes: blue drones with their reach; targets, green when covered."""
    size = _PIXELS * _OVERSAMPLING
    per_metre = size / (SIDE + 2 * _MARGIN)
    image = Image.new("RGB", (size, size), "white")
    pen = ImageDraw.Draw(image, "RGBA")

    def square_around(place: complex, radius: float) -> list[float]:
        x, y = place.real + _MARGIN, SIDE - place.imag + _MARGIN
        return [edge * per_metre for edge in (x - radius, y - radius, x + radius, y + radius)]

    pen.rectangle(square_around(complex(SIDE, SIDE) / 2, SIDE / 2), "#f6f7f9", "#9aa0a6", width=2)
    covered = target_gaps(drones, targets) <= COVERAGE_RADIUS
    for target, reached in zip(targets, covered, strict=True):
        pen.rectangle(square_around(target, 14), "#1e9e50" if reached else "#d9482b")
    for drone in drones:
        pen.ellipse(square_around(drone, COVERAGE_RADIUS), "#2a6fdb30", "#2a6fdb", width=2)
        pen.ellipse(square_around(drone, 8), "#2a6fdb")
    label = f"{caption}: {covered.sum()} of {len(targets)} targets covered"
    pen.text((_MARGIN * per_metre, 10), label, "#202124", font_size=28)
    return np.array(image.reduce(_OVERSAMPLING))
