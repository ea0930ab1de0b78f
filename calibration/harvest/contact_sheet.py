"""Draw contact sheets. Each tile is a close-up, because a drone would vanish in a small copy of its whole frame."""

import math
from collections.abc import Sequence

from PIL import Image, ImageDraw

from drone_edge.calibration.harvest.pseudo_labels import CandidateLabel

TILE_PX = 160
CAPTION_PX = 28
COLUMNS = 10
MIN_CROP_PX = 48
CROP_SCALE = 3  # a tile shows this many times the longer side of the box


def draw_tile(image: Image.Image, candidate: CandidateLabel, title: str) -> Image.Image:
    """Draw a close-up of one object, with its box and a caption."""
    x1, y1, x2, y2 = candidate.box
    crop_px = round(max(MIN_CROP_PX, CROP_SCALE * (x2 - x1), CROP_SCALE * (y2 - y1)))
    left = round((x1 + x2 - crop_px) / 2)
    top = round((y1 + y2 - crop_px) / 2)
    zoom = TILE_PX / crop_px
    tile = Image.new("RGB", (TILE_PX, TILE_PX + CAPTION_PX))
    tile.paste(image.crop((left, top, left + crop_px, top + crop_px)).resize((TILE_PX, TILE_PX)))
    draw = ImageDraw.Draw(tile)
    draw.rectangle([(x1 - left) * zoom, (y1 - top) * zoom, (x2 - left) * zoom, (y2 - top) * zoom], outline="red")
    score = f"{candidate.score:.0%}" if candidate.score else ""
    doubt = candidate.doubt.value if candidate.doubt else ""
    description = " ".join(part for part in (candidate.name, score, doubt) if part)
    for row, line in enumerate((title, description)):
        draw.text((2, TILE_PX + 1 + 12 * row), line.encode("ascii", "replace").decode())  # the built-in font's range
    return tile


def draw_contact_sheet(tiles: Sequence[Image.Image]) -> Image.Image:
    """Arrange tiles in rows on one image."""
    width = TILE_PX + 2
    height = TILE_PX + CAPTION_PX
    sheet = Image.new("RGB", (width * min(len(tiles), COLUMNS), height * math.ceil(len(tiles) / COLUMNS)))
    for index, tile in enumerate(tiles):
        row, column = divmod(index, COLUMNS)
        sheet.paste(tile, (width * column, height * row))
    return sheet
