"""Fill a template. Everything is escaped, so users' names stay text."""

from pathlib import Path
from typing import Any

import jinja2

from bayesqa.core.storage import write_atomically
from bayesqa.version import __version__

_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


def write_page(path: Path, template: str, *, title: str, notice: str, **values: Any) -> None:
    """`template` extends base.html. `notice` is the card's."""
    page = _environment.get_template(template).render(title=title, notice=notice, version=__version__, **values)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def _format_number(value: float | None, digits: int = 2) -> str:
    # Adding 0 turns a negative zero into zero.
    return f"{round(value, digits) + 0:.{digits}f}" if value is not None and value == value else "\N{EN DASH}"


_environment.filters["number"] = _format_number
