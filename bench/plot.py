"""Draws the charts in docs/ from the CSV files beside them."""

import csv
from pathlib import Path

from chart import OTHERS, OURS, Chart

DOCS = Path(__file__).resolve().parent.parent / "docs"


def rows_of(name: str) -> list[dict[str, str]]:
    with (DOCS / name).open(newline="") as file:
        return list(csv.DictReader(file))


def draw_quality() -> None:
    title = "SmolLM2-1.7B: KL divergence on WikiText-2, by size (lower is better)"
    chart = Chart(title, [tenths / 10 for tenths in range(4, 21, 2)], [0.0003, 0.003, 0.03, 0.3, 1])
    rows = rows_of("quality.csv")
    for name in dict.fromkeys(row["name"] for row in rows):
        points = [(int(row["bytes"]) / 1e9, float(row["kld"])) for row in rows if row["name"] == name]
        chart.add(name, points, OURS if name == "Zubda" else OTHERS)
    chart.save(DOCS / "quality.svg")


def draw_budgets() -> None:
    chart = Chart(
        "SmolLM2-1.7B, packed: decoded tokens per second, by --ram",
        [0, 0.5, 1, 1.5, 2, 2.5, 3],
        [0.3, 1, 3, 10, 20],
    )
    for name, colour, drop in (("predicted", OTHERS, -6), ("decode", OURS, 14)):
        points = [
            (int(row["ram_bytes"]) / 1e9, float(row[f"{name}_tokens_per_s"]))
            for row in rows_of("budgets.csv")
        ]
        chart.add("measured" if name == "decode" else name, points, colour, drop)
    chart.save(DOCS / "budgets.svg")


if __name__ == "__main__":
    draw_quality()
    draw_budgets()
