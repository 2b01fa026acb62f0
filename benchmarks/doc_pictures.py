"""Draws the images in docs/images again. Needs an OpenCL device, and Chromium on PATH."""

import subprocess
import sys
import tempfile
from io import BytesIO
from pathlib import Path

from measure import conformance
from PIL import Image, ImageDraw
from planted.faults import KNOWN
from planted.rig import Size, judged, outputs_of

from conformance.report.views.png import encoded, triptych

ROOT = Path(__file__).parent.parent
SIZE = Size(32, 64, 37, 1536, 16, 128)
SHOWN = (
    "zeroed once for four rows",
    "drops the last step",
    "none after loading: transpose",
    "stores by column",
    "reads clamped to the tile",
    "lane 31 reads itself",
    "result through f16: row_dots",
    "0/0 at one input",
    "inputs through f16",
    "rare values are dropped",
)


def gallery() -> Image.Image:
    """Draws some planted faults, each labelled with the name that it was really given."""
    cards = []
    for words in SHOWN:
        fault = next(fault for fault in KNOWN if words in f"{fault.about}: {fault.kernel}")
        outcome = judged(outputs_of(fault, SIZE, 3))
        label = f"{outcome.diagnosis}  ({fault.kernel}: {fault.about})"
        cards.append((label, triptych(outcome.picture, "viridis", 128)))
    width, height = cards[0][1].width, max(card.height for _, card in cards) + 20
    sheet = Image.new("RGB", (2 * width, height * len(cards) // 2), cards[0][1].getpixel((0, 0)))
    for number, (label, card) in enumerate(cards):
        left, top = number % 2 * width, number // 2 * height
        sheet.paste(card, (left, top + 20))
        ImageDraw.Draw(sheet).text((left + 10, top + 8), label, fill="#b01f28", font_size=14)
    return sheet


def screenshot() -> Image.Image:
    sys.path.append(str(ROOT / "tests/support"))
    from browser import chromium

    with tempfile.TemporaryDirectory() as folder:
        saved, page = Path(folder, "r.json"), Path(folder, "r.html")
        run = conformance("run", "--backend=opencl:0", "--op=mul.f32", "--loosen=ftz", f"--report={saved}")
        subprocess.run(run, stdout=subprocess.DEVNULL)
        subprocess.run(conformance("report", str(saved), f"--html={page}"), check=True)
        with chromium() as tab:
            tab.open(page, 1000, 1400)
            return Image.open(BytesIO(tab.screenshot())).convert("RGB")


if __name__ == "__main__":
    for name, draw in (("faults", gallery), ("report", screenshot)):
        small = draw().quantize(128, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
        (ROOT / "docs/images" / f"{name}.png").write_bytes(encoded(small))
