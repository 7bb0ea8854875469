"""Pictures as MLflow's charts of images find them. It has no histograms, so those are drawn."""

from pathlib import Path

from PIL import Image, ImageDraw

from rltrack.core.logger import Histogram

FOLDER = "images"
_PREVIEW = (256, 256)
_WIDTH, _HEIGHT, _MARGIN = 256, 160, 16


def save(picture: Image.Image, key: str, step: int, start_time: float, folder: Path) -> None:
    """`log_image` puts a random id in these names, so sending one again would double it."""
    stem = f"{key.replace('/', '~')}+step+{step}+timestamp+{round(start_time * 1000)}+rltrack"
    picture.save(folder / f"{stem}.png")
    scale = min(limit / size for limit, size in zip(_PREVIEW, picture.size, strict=True))
    width, height = (max(round(size * scale), 1) for size in picture.size)
    sharp_or_smooth = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.LANCZOS
    preview = picture.resize((width, height), sharp_or_smooth)
    preview.save(folder / f"{stem}+compressed.webp", lossless=True, method=0)


def step_of(name: str) -> int | None:
    """None for a file that `save` did not write."""
    parts = name.split("+")
    return int(parts[2]) if parts[5:6] in (["rltrack"], ["rltrack.png"]) else None


def draw(histogram: Histogram) -> Image.Image:
    """Matplotlib would take a hundred times as long, on a thread that competes with training."""
    picture = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    pen, counts = ImageDraw.Draw(picture), histogram.counts
    left, right, floor = _MARGIN // 2, _WIDTH - _MARGIN // 2, _HEIGHT - _MARGIN
    width, unit = (right - left) / len(counts), (floor - _MARGIN - 4) / max(counts)
    for index, count in enumerate(counts):
        if count:
            x = left + index * width
            pen.rectangle((x, floor - max(count * unit, 2), x + width - 2, floor), "#0072b2")
    pen.line((left, floor, right, floor), "grey")
    title = f"n {sum(counts):,}    mean {histogram.mean:.3g}    std {histogram.std:.3g}"
    low, high = f"{histogram.low:.3g}", f"{histogram.high:.3g}"
    pen.text((left, 2), title, "black")
    pen.text((left, floor + 2), low, "black")
    pen.text((right - pen.textlength(high), floor + 2), high, "black")
    return picture
