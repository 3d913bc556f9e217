"""Results and progress, as a terminal or a notebook shows them."""

import html
import sys
from collections.abc import Sequence
from typing import Any

_WIDEST_CELL = 200


def _cell(value: object) -> str:
    text = "NULL" if value is None else str(value)
    if len(text) > _WIDEST_CELL:
        text = text[:_WIDEST_CELL] + "…"
    # A control character would act on the terminal.
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def text_table(names: Sequence[str], rows: Sequence[Sequence[object]], has_more: bool) -> str:
    cells = [[_cell(value) for value in row] for row in [names, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rule = "+" + "+".join("-" * (width + 2) for width in widths) + "+"
    head, *body = ("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)
    end = [f"(the first {len(rows)} rows)"] if has_more else []
    return "\n".join([rule, head, rule, *body, rule, *end])


def html_table(names: Sequence[str], rows: Sequence[Sequence[object]], has_more: bool) -> str:
    def line(tag: str, row: Sequence[object]) -> str:
        cells = (f"<{tag}>{html.escape(_cell(value))}</{tag}>" for value in row)
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line("td", row) for row in rows)
    end = f"<p>The first {len(rows)} rows</p>" if has_more else ""
    # The class keeps a notebook from typesetting text between dollar signs.
    head = f'<table class="tex2jax_ignore mathjax_ignore"><thead>{line("th", names)}</thead>'
    return f"{head}<tbody>{body}</tbody></table>{end}"


class ProgressBar:
    """Shows nothing outside a notebook."""

    def __init__(self) -> None:
        ipython = sys.modules.get("IPython")
        self._is_shown = hasattr(ipython and ipython.get_ipython(), "kernel")
        self._handle: Any = None
        self._text = ""

    def show(self, share: float | None, seconds: float) -> None:
        value = "" if share is None else f' value="{share:.2f}"'
        self._draw(f"<progress{value}></progress> {seconds:.0f} s")

    def clear(self) -> None:
        self._draw("")

    def _draw(self, text: str) -> None:
        if not self._is_shown or text == self._text:
            return
        self._text = text
        if self._handle is None:
            display = sys.modules["IPython"].display.display
            self._handle = display({"text/html": text}, raw=True, display_id=True)
        else:
            self._handle.update({"text/html": text}, raw=True)
