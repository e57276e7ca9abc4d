"""The encoder of images and boards."""

from torch import Tensor, nn

from ppmarl.simulation.fields import LARGEST_IMAGE_SIDE, Field

IMAGE_FEATURES = 64
_FILTERS = 16


class ImageEncoder(nn.Module):
    """Flat pixels -> features. A picture is averaged down first, and a board is not."""

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.shape = shape = field.kept_shape
        self.channels_last = field.channel_axis == 2
        channels, *sides = (shape[2], *shape[:2]) if self.channels_last else shape
        patch = [-(-side // LARGEST_IMAGE_SIDE) if field.planes is None else 1 for side in sides]
        cells = [(side // step + 1) // 2 for side, step in zip(sides, patch, strict=True)]
        self.layers = nn.Sequential(
            nn.AvgPool2d((patch[0], patch[1])),
            nn.Conv2d(channels, _FILTERS, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(_FILTERS * cells[0] * cells[1], IMAGE_FEATURES),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        images = pixels.reshape(-1, *self.shape)
        features: Tensor = self.layers(images.permute(0, 3, 1, 2) if self.channels_last else images)
        return features.reshape(*pixels.shape[:-1], IMAGE_FEATURES)
