"""Results as the lines of a Markdown table."""

from dataclasses import dataclass

from .engines import Measurement

TITLES = ["workload", "Alluvium", "memory", "peer", "its time", "its memory", "ratio"]
WIDTHS = [27, 9, 8, 10, 9, 10, 6]


def _line(*cells: str) -> str:
    return f"| {' | '.join(map(str.ljust, cells, WIDTHS))} |"


HEADER = f"{_line(*TITLES)}\n{_line(*('-' * width for width in WIDTHS))}"


@dataclass(frozen=True)
class Result:
    """A workload's measurements. `None` stands for an error or a wrong answer."""

    name: str
    ours: Measurement | None
    peers: dict[str, Measurement | None]

    @property
    def succeeded(self) -> bool:
        return all([self.ours, *self.peers.values()])

    def __str__(self) -> str:
        ours = (self.name, *_cells(self.ours))
        lines = [_line(*ours, p, *_cells(m), self._ratio(m)) for p, m in self.peers.items()]
        return "\n".join(lines) or _line(*ours, "", "", "", "")

    def _ratio(self, theirs: Measurement | None) -> str:
        return f"{theirs.seconds / self.ours.seconds:.2f}" if self.ours and theirs else ""


def figures(results: list[Result]) -> list[str]:
    """The lines of a list of all that was measured besides time and memory."""
    return [
        f"- {result.name}, {engine}: {found.figures}"
        for result in results
        for engine, found in {"Alluvium": result.ours, **result.peers}.items()
        if found and found.figures
    ]


def total(name: str, results: list[Result]) -> Result:
    """The sum of the times and the highest memory, of workloads with the same peers."""
    peers = {peer: _sum([result.peers[peer] for result in results]) for peer in results[0].peers}
    return Result(name, _sum([result.ours for result in results]), peers)


def _sum(parts: list[Measurement | None]) -> Measurement | None:
    found = [part for part in parts if part]
    if len(found) < len(parts):
        return None
    return Measurement(sum(m.seconds for m in found), max(m.peak_bytes for m in found))


def _cells(found: Measurement | None) -> tuple[str, str]:
    if found is None:
        return "failed", ""
    return f"{found.seconds:.3f} s", f"{found.peak_bytes / 1e6:.0f} MB"
