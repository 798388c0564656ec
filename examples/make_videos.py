"""Makes two short videos to try reidsdk on, in which the sample people cross a plain scene.

    python examples/make_videos.py [FOLDER]

It writes entrance.mp4, hall.mp4 and photo.jpg. Four people pass the entrance. Three of them then
cross the hall, as does a fifth. The photo shows the first of them.
"""

import sys
from pathlib import Path

import av
from PIL import Image, ImageFilter

from reidsdk.datasets import SAMPLES

SIZE, RATE, SECONDS, CROSSING = (640, 360), 15, 8, 3.5
# Each video's time of recording, and who passes: their number, and their picture's.
VIDEOS = {
    "entrance.mp4": ("2025-03-03T09:00:00Z", [(3, 0), (6, 0), (9, 0), (7, 0)]),
    "hall.mp4": ("2025-03-03T09:01:00Z", [(6, 3), (3, 3), (4, 3), (7, 3)]),
}


def person(number: int, picture: int) -> Image.Image:
    with Image.open(sorted(SAMPLES.glob(f"gallery/person-{number:02}/*"))[picture]) as crop:
        return crop.resize((round(150 * crop.width / crop.height), 150))


def scene(people: list[tuple[Image.Image, int, int]]) -> Image.Image:
    picture = Image.new("RGB", SIZE, (170, 168, 170))
    for crop, left, top in people:
        soft = Image.new("L", crop.size)
        soft.paste(255, (3, 2, crop.width - 3, crop.height - 2))
        picture.paste(crop, (left, top), soft.filter(ImageFilter.BoxBlur(2)))
    return picture


def write(path: Path, recorded: str, crops: list[Image.Image]) -> None:
    with av.open(str(path), "w") as container:
        container.metadata["creation_time"] = recorded
        stream = container.add_stream("h264", RATE, options={"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = SIZE
        for frame in range(SECONDS * RATE):
            people = []
            for turn, crop in enumerate(crops):
                across = (frame / RATE - 1.5 * turn) / CROSSING
                across = 1 - across if turn % 2 else across
                left = round(across * (SIZE[0] + crop.width)) - crop.width
                people.append((crop, left, 190 if turn % 2 else 30))
            container.mux(stream.encode(av.VideoFrame.from_image(scene(people))))
        container.mux(stream.encode())


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    folder.mkdir(parents=True, exist_ok=True)
    for name, (recorded, passing) in VIDEOS.items():
        write(folder / name, recorded, [person(*each) for each in passing])
    scene([(person(3, 1), 200, 100)]).save(folder / "photo.jpg", quality=95)
    print(f"Wrote {', '.join(VIDEOS)} and photo.jpg in {folder}")


if __name__ == "__main__":
    main()
