"""A self-contained HTML page of text, tables and figures."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import jinja2
from matplotlib.figure import Figure

from hfjax.reporting.text import escape_control_characters


@dataclass(frozen=True)
class Section:
    """Part of a page. `table` starts with its header row, and `listing` is preformatted lines."""

    heading: str
    text: str = ""
    table: Sequence[Sequence[str]] = ()
    figure: Figure | None = None
    listing: Sequence[str] = ()


def _encode_data_uri(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()


def render_page(title: str, warnings: Sequence[str], sections: Sequence[Section]) -> str:
    """Return a page that needs no other file. All text is escaped."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("hfjax.reporting", "."),
        autoescape=True,
        finalize=lambda value: escape_control_characters(str(value)),
    )
    page = templates.get_template("page.html")
    return page.render(title=title, warnings=warnings, sections=sections, data_uri=_encode_data_uri)
