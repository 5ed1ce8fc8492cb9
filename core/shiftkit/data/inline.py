"""Images for a page that must work with no other file."""

import base64
import io

from PIL import Image

# Up to this many pixels, a lossless copy is hardly larger.
LOSSLESS_AREA = 64 * 64


def data_url(image: Image.Image, longest: int) -> str:
    """A grey or RGB image, no longer than `longest` pixels and without its metadata."""
    small = image.copy()
    small.thumbnail((longest, longest), Image.Resampling.LANCZOS)
    small.info = {}
    kind = "png" if small.width * small.height <= LOSSLESS_AREA else "jpeg"
    file = io.BytesIO()
    small.save(file, kind, quality=92, subsampling=0)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
