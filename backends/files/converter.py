"""Converts a file to text, sound or a picture, from stdin to stdout.

It is run by path as a separate process, so that a parser which hangs or runs out of memory can be stopped.
"""

import io
import json
import sys
from typing import Any

REFUSED = 3
"""The exit code when the last line of stderr is for the user."""
RATE = 16_000

_LONGEST_SIDE = 1568
_CONTAINERS = "wav,w64,mp3,flac,ogg,aac,aiff,amr,asf,avi,caf,mov,mp4,m4a,matroska,webm,mpeg,mpegts"
"""The allowed formats. Playlists are left out, since they make FFmpeg open other files and addresses."""


class RefusalError(Exception):
    pass


def _markdown(data: bytes, suffix: str) -> str:
    from markitdown import StreamInfo, converters

    kinds = {".docx": "Docx", ".pptx": "Pptx", ".xls": "Xls", ".epub": "Epub", ".html": "Html"}
    converter = getattr(converters, f"{kinds[suffix]}Converter")()
    return str(converter.convert(io.BytesIO(data), StreamInfo(extension=suffix, charset="utf-8")).markdown)


def _opened_pdf(data: bytes) -> Any:
    import pypdfium2

    try:
        return pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        raise RefusalError("needs a password" if "password" in str(error) else "is damaged") from error


def _pdf(data: bytes, most: int) -> str:
    """Return a PDF's text, with form feeds between the pages."""
    if len(whole := _opened_pdf(data)) > most:
        raise RefusalError(f"has {len(whole):,} pages, and the limit is {most:,}")
    return "\f".join("\n".join(page.get_textpage().get_text_bounded().splitlines()) + "\n" for page in whole)


def _texts(data: bytes, documents: list[tuple[str, int]], most: int) -> bytes:
    """Convert concatenated documents, given as (suffix, size), to a JSON list of (text, problem)."""
    found, stream = [], io.BytesIO(data)
    for suffix, size in documents:
        try:
            content = stream.read(size)
            found.append((_pdf(content, most) if suffix == ".pdf" else _markdown(content, suffix), ""))
        except RefusalError as error:
            found.append(("", str(error)))
        except MemoryError:
            found.append(("", "takes too much memory to read"))
        except Exception as error:  # noqa: BLE001 - the parsers raise whatever they run into
            found.append(("", f"cannot be read ({type(error).__name__}: {str(error)[:200]})"))
    return json.dumps(found).encode()


def _picture(data: bytes, page: int) -> bytes:
    from PIL import Image, ImageOps

    if data.startswith(b"%PDF"):
        if not 1 <= page <= len(whole := _opened_pdf(data)):
            raise RefusalError(f"has pages 1 to {len(whole)}")
        image = whole[page - 1].render(scale=_LONGEST_SIDE / max(whole[page - 1].get_size())).to_pil()
    else:
        image = ImageOps.exif_transpose(
            Image.open(io.BytesIO(data), formats=["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"])
        )
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    flat, saved = Image.new("RGBA", image.size, "white"), io.BytesIO()
    Image.alpha_composite(flat, image.convert("RGBA")).convert("RGB").save(saved, "JPEG", quality=90)
    return saved.getvalue()


def _sound(data: bytes, most: int) -> bytes:
    """Decode up to `most` seconds of audio to 16-bit mono samples."""
    import av

    with av.open(io.BytesIO(data), "r", options={"format_whitelist": _CONTAINERS}) as container:
        if not container.streams.audio:
            raise RefusalError("has no sound track")
        too_long = RefusalError(f"is longer than the limit of {most // 60} minutes")
        if (container.duration or 0) / av.time_base > most:
            raise too_long
        resampler, samples = av.AudioResampler("s16", "mono", RATE), bytearray()
        for frame in container.decode(audio=0):
            samples += b"".join(part.to_ndarray().tobytes() for part in resampler.resample(frame))
            if len(samples) > 2 * RATE * most:
                raise too_long
    return bytes(samples)


def _convert(request: dict[str, Any], data: bytes) -> bytes:
    if request["to"] == "picture":
        return _picture(data, request["page"])
    if request["to"] == "sound":
        return _sound(data, request["most"])
    return _texts(data, request["documents"], request["most"])


def main() -> int:
    request, data, out = json.loads(sys.argv[1]), sys.stdin.buffer.read(), sys.stdout.buffer
    sys.stdout = sys.stderr  # Libraries print.
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (request["memory"], request["memory"]))
    try:
        out.write(_convert(request, data))
    except (RefusalError, MemoryError) as error:
        print(f"\n{str(error) if isinstance(error, RefusalError) else 'takes too much memory to read'}")
        return REFUSED
    return 0


if __name__ == "__main__":
    sys.exit(main())
