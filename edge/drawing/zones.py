"""Draw a camera's zones and masks on its image."""

from itertools import cycle

import numpy as np
from PIL import Image, ImageDraw

from drone_edge.core.image import ImageBuffer
from drone_edge.core.zones import Zoning, in_pixels
from drone_edge.images import to_pil

_MIN_SIDE_PX = 960  # a small image is enlarged, to leave room for the names
_COLOURS = ("#ffd400", "#00e5ff", "#76ff03", "#ff9100", "#ea80fc")


def draw_zones(image: ImageBuffer, zoning: Zoning) -> Image.Image:
    """Draw masks in red, zones as named outlines, and a grid of the fractions that corners are written in."""
    scale = max(_MIN_SIDE_PX / max(image.size), 1)
    width, height = size = round(image.width * scale), round(image.height * scale)
    drawing = to_pil(image, size=size)
    drawing.paste("red", mask=Image.fromarray(zoning.masked(size) * np.uint8(120)))
    draw = ImageDraw.Draw(drawing, "RGBA")
    unit = max(size) // 480

    def write(point: tuple[float, float], text: str, colour: str, anchor: str, units: int) -> None:
        draw.text(point, text, colour, anchor=anchor, font_size=units * unit, stroke_width=unit, stroke_fill="black")

    for fraction in (step / 10 for step in range(1, 10)):
        draw.line((fraction * width, 0, fraction * width, height), "#ffffff60")
        draw.line((0, fraction * height, width, fraction * height), "#ffffff60")
        write((fraction * width, unit), str(fraction), "white", "ma", 7)
        write((2 * unit, fraction * height), str(fraction), "white", "lm", 7)
    for (name, polygon), colour in zip(zoning.zones.items(), cycle(_COLOURS)):
        corners = in_pixels(polygon, size)
        draw.line([*corners, corners[0]], colour, 2 * unit)
        write(np.mean(corners, axis=0).tolist(), name, colour, "mm", 11)
    return drawing
