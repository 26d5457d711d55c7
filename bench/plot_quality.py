"""Draws docs/quality.svg, KL divergence against size, from docs/quality.csv."""

import csv
import math
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
WIDTH, HEIGHT, MARGIN = 640, 400, 60
GIGABYTES = (0.8, 2.0)
DIVERGENCES = (0.0003, 0.1)


def place(gigabytes: float, divergence: float) -> tuple[int, int]:
    across = (gigabytes - GIGABYTES[0]) / (GIGABYTES[1] - GIGABYTES[0])
    up = math.log(divergence / DIVERGENCES[0]) / math.log(DIVERGENCES[1] / DIVERGENCES[0])
    return round(MARGIN + across * (WIDTH - 2 * MARGIN)), round(HEIGHT - MARGIN - up * (HEIGHT - 2 * MARGIN))


def label(x: int, y: int, text: object, anchor: str = "middle", colour: str = "#333") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{text}</text>'


def main() -> None:
    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    for divergence in (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1):
        y = place(1, divergence)[1]
        parts += [
            f'<path d="M{MARGIN} {y}H{WIDTH - MARGIN}" stroke="#ddd"/>',
            label(MARGIN - 6, y + 4, divergence, "end"),
        ]
    for tenths in range(8, 21, 2):
        parts.append(label(place(tenths / 10, 1)[0], HEIGHT - MARGIN + 20, f"{tenths / 10} GB"))
    parts.append(
        label(WIDTH // 2, 30, "SmolLM2-1.7B: KL divergence on WikiText-2, by size (lower is better)")
    )

    ours = []
    with (DOCS / "quality.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            x, y = place(int(row["bytes"]) / 1e9, float(row["kld"]))
            colour = "#0b62a4" if row["name"] == "Zubda" else "#b3541e"
            parts.append(f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>')
            if row["name"] == "Zubda":
                ours.append((x, y))
            else:
                parts.append(label(x + 8, y - 4, row["name"], "start", colour))
    points = " ".join(f"{x},{y}" for x, y in sorted(ours))
    parts.append(f'<polyline points="{points}" fill="none" stroke="#0b62a4"/>')
    parts.append(label(max(ours)[0] + 8, max(ours)[1] + 4, "Zubda", "start", "#0b62a4"))
    style = f'viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {style}>'
    (DOCS / "quality.svg").write_text("\n".join([head, *parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
