"""The frames of a video, through PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from edgeship.errors import UserError, missing_extra

# A playlist under a video's name would otherwise make FFmpeg open other files or addresses.
CONTAINERS = "mov,avi,matroska,mpeg,mpegts,mpegvideo,m4v,h264"


@contextmanager
def _stream(path: Path) -> Iterator[Any]:
    try:
        import av
    except ImportError as error:
        raise missing_extra("Reading a video", "video") from error
    try:
        with path.open("rb") as file, av.open(file, "r", options={"format_whitelist": CONTAINERS}) as container:
            if not container.streams.video:
                raise EOFError("it has no picture track")
            yield container.streams.video[0]
    except (av.FFmpegError, OSError, EOFError) as error:
        raise UserError(f"The video {path} is unreadable: {error}", "Remove it, or encode it again.") from error


def length(path: Path) -> int:
    """Counted without decoding. Headers are often wrong or silent about it."""
    with _stream(path) as stream:
        return sum(1 for packet in stream.container.demux(stream) if packet.size and not packet.is_discard)


def pictures(path: Path, indices: list[int]) -> Iterator[Image.Image]:
    wanted = set(indices)
    with _stream(path) as stream:
        for index, frame in enumerate(stream.container.decode(stream)):
            if index in wanted:
                yield frame.to_image().rotate(frame.rotation, expand=True)
