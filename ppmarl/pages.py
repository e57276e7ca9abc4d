"""Self-contained HTML pages."""

import base64
import io
from importlib.resources import files

import jinja2
from matplotlib.figure import Figure


def page_template(package: str, name: str) -> jinja2.Template:
    """Whatever is put into it stays text."""
    source = files(package).joinpath(name).read_text("utf-8")
    return jinja2.Environment(autoescape=True).from_string(source)


def png_base64(figure: Figure, dpi: int) -> str:
    figure.savefig(image := io.BytesIO(), format="png", dpi=dpi)
    return base64.b64encode(image.getvalue()).decode()
