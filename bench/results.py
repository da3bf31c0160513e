"""What compare.py measures: its JSON file and its Markdown tables."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

THINBIT, PORTABLE, LLAMA_CPP = "thinbit", "portable", "llama.cpp"


def passes(file: str, test: str, filters: Sequence[str] | None) -> bool:
    """A filter is any run of the parts of SHAPE:WEIGHTS:TEST. With none, everything passes."""
    name = f":{file.replace(' ', ':')}:{test}:"
    return not filters or any(f":{each}:" in name for each in filters)


@dataclass
class Figure:
    file: str  # "qwen3-8b q2_0"
    test: str
    tokens_per_second: dict[str, float]  # by engine
    share_of_peak: float | None = None  # of the card's bandwidth, in thinbit's decoding

    @property
    def is_plain_decode(self) -> bool:
        return self.test.startswith("tg") and self.test[2:].isdigit()

    def speedup(self, engine: str) -> float | None:
        ours, peer = self.tokens_per_second.get(engine), self.tokens_per_second.get(LLAMA_CPP)
        return ours / peer if ours and peer else None


@dataclass
class Results:
    device: str = ""
    llama_cpp: str = ""  # its commit and back ends
    figures: list[Figure] = field(default_factory=list)
    files: dict[str, dict[str, float]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    @staticmethod
    def load(path: Path) -> "Results":
        try:
            data = json.loads(path.read_bytes())
            return Results(**data | {"figures": [Figure(**each) for each in data["figures"]]})
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"{path} does not hold results of compare.py ({error})") from error

    def save(self, path: Path) -> None:
        """In one step, so that a run that is cut short leaves a whole file."""
        partial = path.with_name(path.name + ".partial")
        partial.write_text(json.dumps(asdict(self), indent=1) + "\n")
        partial.replace(path)

    def figure(self, file: str, test: str) -> Figure:
        """It is added if it is new."""
        for figure in self.figures:
            if (figure.file, figure.test) == (file, test):
                return figure
        self.figures.append(Figure(file, test, {}))
        return self.figures[-1]

    def speeds(self, file: str, test: str) -> dict[str, float]:
        return self.figure(file, test).tokens_per_second

    def markdown(self) -> str:
        peer = f"; llama.cpp {self.llama_cpp}" if self.llama_cpp else ""
        parts = [f"Tokens per second on {self.device or 'no device'}{peer}."]
        for decode in (True, False):
            if figures := [each for each in self.figures if each.is_plain_decode == decode]:
                parts.append(speed_table(figures))
        if self.files:
            keys = ["weights_to_file", "first_token_seconds"]
            rows = [[f, *(cell(v.get(k), "{:.2f}") for k in keys)] for f, v in self.files.items()]
            parts.append(table(["File", "Weights / file", "First token, s"], rows, labels=1))
        parts += [f"Failed: {failure}" for failure in self.failures]
        return "\n\n".join(parts)


def cell(value: float | None, form: str) -> str:
    return "" if value is None else form.format(value)


def speed_cell(value: float | None) -> str:
    return cell(value, "{:.1f}" if value and value < 100 else "{:,.0f}")


def table(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int) -> str:
    """The columns after the first `labels` hold numbers."""
    rule = ["---"] * labels + ["---:"] * (len(header) - labels)
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *rows])


def speed_table(figures: Sequence[Figure]) -> str:
    columns = {"File": [f.file for f in figures], "Test": [f.test for f in figures]}
    for engine in (LLAMA_CPP, THINBIT, PORTABLE):
        columns[engine] = [speed_cell(f.tokens_per_second.get(engine)) for f in figures]
        if engine != LLAMA_CPP:
            columns[f"{engine} / llama.cpp"] = [cell(f.speedup(engine), "{:.2f}") for f in figures]
        if engine == THINBIT:
            columns["Of the memory limit"] = [cell(f.share_of_peak, "{:.0%}") for f in figures]
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    return table(list(columns), list(zip(*columns.values(), strict=True)), labels=2)
