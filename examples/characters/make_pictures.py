"""Stands in for a labelled data set: pictures of two characters each, with their boxes as YOLO text files."""

import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

WIDTH, HEIGHT, COUNT = 96, 64, 264
CHARACTERS = "ABCDEFGHKMNPRSUVXYZ23456789"


def colour(darkest: int, lightest: int) -> tuple[int, ...]:
    return tuple(random.randint(darkest, lightest) for _ in "rgb")


def save(number: int) -> None:
    picture, lines = Image.new("RGB", (WIDTH, HEIGHT), colour(170, 255)), []
    draw = ImageDraw.Draw(picture)
    for middle in WIDTH // 4, 3 * WIDTH // 4:
        place = middle + random.randint(-4, 4), HEIGHT // 2 + random.randint(-10, 10)
        character, font = random.choice(CHARACTERS), ImageFont.load_default(random.randint(30, 42))
        draw.text(place, character, colour(0, 110), font, anchor="mm", stroke_width=1)
        left, top, right, bottom = draw.textbbox(place, character, font, anchor="mm", stroke_width=1)
        box = (left + right) / 2 / WIDTH, (top + bottom) / 2 / HEIGHT, (right - left) / WIDTH, (bottom - top) / HEIGHT
        lines.append(" ".join(map(str, [0, *box])))
    picture.save(f"images/{number}.png")
    Path(f"labels/{number}.txt").write_text("\n".join(lines))


if __name__ == "__main__":
    random.seed(0)
    for folder in "images", "labels":
        Path(folder).mkdir(exist_ok=True)
    Path("labels/classes.txt").write_text("character\n")
    for number in range(COUNT):
        save(number)
