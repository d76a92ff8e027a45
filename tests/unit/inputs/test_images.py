import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tfverify.errors import UsageError
from tfverify.inputs import bundled
from tfverify.inputs.images import read_image

PHOTO = Image.fromarray(bundled.photos()[2])
GREY = PHOTO.convert("L")


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return PHOTO.rotate(90), {"exif": exif, "quality": 95}


@pytest.mark.parametrize(
    ("name", "image", "options", "like"),
    [
        ("a.jpg", PHOTO, {"quality": 95}, PHOTO),
        ("a.webp", PHOTO, {"lossless": True}, PHOTO),
        ("cmyk.jpg", PHOTO.convert("CMYK"), {"quality": 95}, PHOTO),
        ("turned.jpg", *turned(), PHOTO),
        ("alpha.png", PHOTO.convert("RGBA"), {}, PHOTO),
        ("clear.png", Image.new("RGBA", (299, 299)), {}, Image.new("RGB", (299, 299), "white")),
        ("grey.png", GREY, {}, GREY.convert("RGB")),
        (
            "deep.png",
            Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257),
            {},
            GREY.convert("RGB"),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_photo_reads_as_it_looks(name, image, options, like):
    image.save(name, **options)
    like.save("plain.png")

    got, expected = (read_image(Path(each), 224).astype(float) for each in (name, "plain.png"))

    assert got.shape == (224, 224, 3) and np.abs(got - expected).mean() < 2


def encoded(format):
    PHOTO.save(buffer := io.BytesIO(), format)
    return buffer.getvalue()


def bomb(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return (
        encoded("PNG")[:12] + header + struct.pack(">I", zlib.crc32(header)) + encoded("PNG")[33:]
    )


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"\n<html>", "is a web page"),
        (b"%PDF", "is not a JPEG"),
        *((encoded(each)[:3000], "cut off") for each in ("JPEG", "PNG", "WEBP")),
        *((bomb(side), "decompression bomb") for side in (12_000, 100_000)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_photo_is_named_with_its_cause(data, cause):
    Path("a.jpg").write_bytes(data)

    with pytest.raises(UsageError, match=f"a.jpg: .*{cause}"):
        read_image(Path("a.jpg"), 224)
