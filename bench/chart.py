"""Line charts as SVG, with a logarithmic vertical axis."""

import math
from collections.abc import Sequence
from pathlib import Path

WIDTH, HEIGHT, MARGIN = 640, 400, 60
OURS, OTHERS = "#0b62a4", "#b3541e"

Point = tuple[float, float]


class Chart:
    def __init__(self, title: str, gigabytes: Sequence[float], heights: Sequence[float]) -> None:
        """The two axes' marks, rising."""
        self.gigabytes, self.heights = gigabytes, heights
        self.parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
        for height in heights:
            y = self.place((1, height))[1]
            self.parts.append(f'<path d="M{MARGIN} {y}H{WIDTH - MARGIN}" stroke="#ddd"/>')
            self.label(MARGIN - 6, y + 4, height, "end")
        for size in gigabytes:
            self.label(self.place((size, 1))[0], HEIGHT - MARGIN + 20, f"{size} GB")
        self.label(WIDTH // 2, 30, title)

    def place(self, point: Point) -> tuple[int, int]:
        across = (point[0] - self.gigabytes[0]) / (self.gigabytes[-1] - self.gigabytes[0])
        up = math.log(point[1] / self.heights[0]) / math.log(self.heights[-1] / self.heights[0])
        return round(MARGIN + across * (WIDTH - 2 * MARGIN)), round(
            HEIGHT - MARGIN - up * (HEIGHT - 2 * MARGIN)
        )

    def label(self, x: int, y: int, text: object, anchor: str = "middle", colour: str = "#333") -> None:
        self.parts.append(f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{text}</text>')

    def add(self, name: str, points: Sequence[Point], colour: str, drop: int = 0) -> None:
        """Named at its last point, or `drop` pixels below."""
        places = sorted(map(self.place, points))
        self.parts += [f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>' for x, y in places]
        line = " ".join(f"{x},{y}" for x, y in places)
        self.parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}"/>')
        self.label(places[-1][0] + 8, places[-1][1] - 4 + drop, name, "start", colour)

    def save(self, path: Path) -> None:
        style = f'viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12"'
        path.write_text(
            "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {style}>', *self.parts, "</svg>\n"])
        )
