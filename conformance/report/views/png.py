"""Grids of colour levels as PNG images."""

from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw

from conformance.ops.ir.types import Array
from conformance.report.pictures.stored import EMPTY, TOP, PaletteName, Picture

# Evenly spaced stops. None comes near white or magenta, which mean infinity and NaN.
STOPS: dict[PaletteName, list[str]] = {
    "viridis": "440154 482878 3e4989 31688e 26828e 1f9e89 35b779 6ece58 b5de2b fde725".split(),  # noqa: SIM905
    "grey": ["000000", "d8d8d8"],
    "heat": ["ffe14d", "ff8a1f", "f0282d"],  # bright from the start: one ulp is as wrong as any
}
BACKDROP = "#8b93a1"
_MARKS = bytes.fromhex(f"{BACKDROP[1:]} 1c2433 ffffff ff00ff")  # EMPTY, SAME, INFINITE, NAN
_LEAST_PANEL, _MARGIN, _LABEL = 160, 10, 18  # pixels


def _palette(name: PaletteName) -> bytes:
    stops = np.array([list(bytes.fromhex(stop)) for stop in STOPS[name]])
    places = np.linspace(0, TOP, len(stops))
    ramp = np.array([np.interp(np.arange(TOP + 1), places, channel) for channel in stops.T])
    return bytes(np.rint(ramp.T).astype(np.uint8).tobytes()) + _MARKS


def _image(levels: Array, palette: PaletteName, zoom: int = 1) -> Image.Image:
    image = Image.fromarray(levels.repeat(zoom, axis=0).repeat(zoom, axis=1))
    image.putpalette(_palette(palette))
    return image


def encoded(image: Image.Image) -> bytes:
    image.save(file := BytesIO(), "PNG", optimize=True)
    return file.getvalue()


def heatmap_png(levels: Array, palette: PaletteName, side: int) -> bytes:
    """Encodes a heatmap, enlarged by a whole number. Cells with no element are clear."""
    image = _image(levels, palette, max(side // max(levels.shape), 1))
    if (levels == EMPTY).any():
        image.info["transparency"] = EMPTY
    return encoded(image)


def panel_pngs(picture: Picture) -> list[bytes]:
    """Encodes expected, actual and difference, at a pixel a cell."""
    palettes: tuple[PaletteName, ...] = ("viridis", "viridis", "heat")
    return [heatmap_png(grid, palette, 1) for grid, palette in zip(picture.grids(), palettes, strict=True)]


def triptych(picture: Picture, palette: PaletteName, panel: int) -> Image.Image:
    zoom = max(panel // max(picture.rows, picture.columns), 1)
    step = max(picture.columns * zoom, _LEAST_PANEL) + _MARGIN
    sheet = Image.new("RGB", (3 * step + _MARGIN, picture.rows * zoom + _LABEL + 2 * _MARGIN), "#e4e7ec")
    span = " to ".join(picture.values)
    labels = (
        f"expected: {span}",
        "actual",
        "difference" + f": up to {picture.ulps} ulps" * bool(picture.ulps),
    )
    for number, (grid, label) in enumerate(zip(picture.grids(), labels, strict=True)):
        left = _MARGIN + number * step
        sheet.paste(_image(grid, "heat" if number == 2 else palette, zoom), (left, _MARGIN + _LABEL))
        ImageDraw.Draw(sheet).text((left, _MARGIN), label, fill="black")
    return sheet
