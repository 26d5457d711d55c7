"""Decoding, against Pillow's: a file must give the logits of a plain PNG of what Pillow sees in it."""

import io
import json
import random
import struct
import zlib

import numpy as np
import pytest
import tiny_encoders as tiny
from PIL import Image, ImageOps

PICTURE = tiny.picture(1, (45, 34))


def saved(picture=PICTURE, kind="JPEG", **options):
    buffer = io.BytesIO()
    picture.save(buffer, kind, **options)
    return buffer.getvalue()


def turned(orientation, kind, order):
    exif = Image.Exif()
    exif.endian = order
    exif[0x112] = orientation
    return saved(kind=kind, exif=exif)


def with_alpha(mode):
    picture = PICTURE.convert(mode)
    picture.putalpha(PICTURE.getchannel(0))
    return picture


def bmp(header, table):
    """8 by 6 pixels of up to 16 bits."""
    start = 14 + len(header) + len(table)
    return b"BM" + struct.pack("<III", start + 96, 0, start) + header + table + random.Random(1).randbytes(96)


def windows_header(bits, height=6, compression=0, colours=0):
    return struct.pack("<IiiHHIIiiII", 40, 8, height, 1, bits, compression, 0, 0, 0, colours, 0)


FILES = {
    "plain.jpg": saved(),
    "progressive.jpg": saved(progressive=True, subsampling=0),
    "grey.jpg": saved(PICTURE.convert("L")),
    "inks.jpg": saved(Image.merge("CMYK", [*PICTURE.split(), PICTURE.convert("L").point(lambda v: v // 3)])),
    "markers.jpg": saved()[:2] + b"\xff\xe1\x00\x02" * 500_000 + saved()[2:],
    "padded.jpg": saved()[:-2] + bytes(300) + saved()[-2:],
    "misnamed.JPG": saved(kind="PNG"),
    "grey.png": saved(PICTURE.convert("L"), "PNG"),
    "one-bit.png": saved(PICTURE.convert("1"), "PNG"),
    "palette.png": saved(PICTURE.quantize(13), "PNG", transparency=2),
    "alpha.png": saved(with_alpha("RGB"), "PNG"),
    "grey-alpha.png": saved(with_alpha("L"), "PNG"),
    "one-pixel.png": saved(PICTURE.resize((1, 1)), "PNG"),
    "turned.png": turned(6, "PNG", "<"),
    "lossy.webp": saved(kind="WEBP"),
    "alpha.webp": saved(with_alpha("RGB"), "WEBP", lossless=True, exact=True),
    "moving.webp": saved(kind="WEBP", save_all=True, append_images=[PICTURE.rotate(30)], lossless=True),
    "turned.webp": turned(8, "WEBP", ">"),
    "plain.bmp": saved(kind="BMP"),
    "palette.bmp": saved(PICTURE.quantize(200), "BMP"),
    "one-bit.bmp": saved(PICTURE.convert("1"), "BMP"),
    "alpha.bmp": saved(with_alpha("RGB"), "BMP"),
    "short-palette.bmp": bmp(windows_header(8, colours=100), random.Random(2).randbytes(400)),
    "top-down.bmp": bmp(windows_header(4, height=-6), random.Random(2).randbytes(64)),
    "masks.bmp": bmp(windows_header(16, compression=3), struct.pack("<III", 0xF800, 0x7E0, 0x1F)),
    "gap.bmp": bmp(windows_header(16), bytes(2)),
    "os2.bmp": bmp(struct.pack("<IHHHH", 12, 8, 6, 1, 8), random.Random(2).randbytes(768)),
    "plain.tif": saved(kind="TIFF"),
    "packed.tiff": saved(kind="TIFF", compression="tiff_lzw"),
    "grey.tiff": saved(PICTURE.convert("L"), "TIFF", compression="tiff_adobe_deflate"),
    "fax.tiff": saved(PICTURE.convert("1"), "TIFF", compression="group4"),
    "alpha.tiff": saved(with_alpha("RGB"), "TIFF"),
    "pages.tiff": saved(kind="TIFF", save_all=True, append_images=[PICTURE.rotate(30)]),
    **{f"turned-{turn}.tiff": turned(turn, "TIFF", "<") for turn in (3, 6)},
    "interlaced.gif": saved(kind="GIF", interlace=True),
    "moving.gif": saved(
        kind="GIF", save_all=True, append_images=[PICTURE.rotate(30)], transparency=3, comment="a"
    ),
    **{f"turned-{turn}.jpg": turned(turn, "JPEG", "<>"[turn % 2]) for turn in range(1, 9)},
}


@pytest.mark.parametrize("name", FILES)
def test_a_picture_is_what_pillow_sees(encoder, outputs, tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    seen = ImageOps.exif_transpose(Image.open(tmp_path / name)).convert("RGBA").convert("RGB")
    Image.fromarray(np.asarray(seen)).save(tmp_path / "seen.png")
    actual, expected = outputs("classify", encoder("vit"), tmp_path / name, tmp_path / "seen.png")
    # Builds of libjpeg may differ by a level here and there.
    np.testing.assert_allclose(actual, expected, atol=3e-3 if name.lower().endswith("jpg") else 0)


def test_16_bits_keep_their_upper_half(encoder, outputs, tmp_path):
    grey = np.asarray(PICTURE.convert("L"))
    Image.fromarray(grey).save(tmp_path / "8.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "16.png")
    first, second = outputs("classify", encoder("vit"), tmp_path / "8.png", tmp_path / "16.png")
    assert (first == second).all()


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 60000, 60000, 8, 2, 0, 0, 0)
    whole = saved(kind="PNG")
    return whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]


def huge_jpeg():
    whole = saved()
    at = whole.index(b"\xff\xc0") + 5
    return whole[:at] + struct.pack(">HH", 60000, 60000) + whole[at + 4 :]


BAD = {
    "cut.jpg": (saved()[:-200], "damaged"),
    "cut.png": (saved(kind="PNG")[:-200], "ends too soon"),
    "astray.jpg": (saved()[:-2] + b"abc" * 99 + saved()[-2:], "damaged"),
    "empty.png": (b"", "empty"),
    "other.ppm": (saved(kind="PPM"), "not a JPEG, PNG"),
    **{f"cut.{kind}": (saved(kind=kind)[:-200], "damaged") for kind in ("webp", "bmp", "tiff", "gif")},
    "huge.gif": (b"GIF87a" + struct.pack("<HH", 60000, 60000) + saved(kind="GIF")[10:], "60000 by 60000"),
    "huge.bmp": (
        saved(kind="BMP")[:18] + struct.pack("<ii", 60000, -60000) + saved(kind="BMP")[26:],
        "60000 by 60000",
    ),
    "huge.png": (huge_png(), "60000 by 60000"),
    "huge.jpg": (huge_jpeg(), "60000 by 60000"),
}


def test_bad_files_are_named_and_lose_no_others(zubda, encoder, outputs, tmp_path):
    folder = tmp_path / "pictures"
    folder.mkdir()
    for name, content in {
        "good.jpg": saved(),
        **{name: content for name, (content, _) in BAD.items()},
    }.items():
        (folder / name).write_bytes(content)
    done = zubda(
        "classify", encoder("vit"), folder, tmp_path / "absent.jpg", "--json", "-o", tmp_path / "all.npy"
    )
    assert (
        done.returncode == 1
        and f"{len(BAD) + 1} of {len(BAD) + 2} inputs" in done.stderr
        and "absent.jpg does not exist" in done.stderr
    )
    for name, (_, words) in BAD.items():
        assert any(name in line and words in line for line in done.stderr.splitlines()), name
    good = ["error" not in result for result in json.loads(done.stdout)["results"]]
    logits = np.load(tmp_path / "all.npy")
    assert (logits[good] == outputs("classify", encoder("vit"), folder / "good.jpg")).all() and sum(good) == 1
    assert np.isnan(logits[np.logical_not(good)]).all()


def test_a_picture_beyond_the_budget_is_refused(zubda, encoder, tmp_path):
    Image.new("RGB", (6000, 6000)).save(tmp_path / "large.png")
    done = zubda("classify", encoder("vit"), tmp_path / "large.png", "--ram", "100M", "--json")
    assert "raise --ram" in done.stderr and json.loads(done.stdout)["peak_rss_bytes"] < 100e6
    assert (
        zubda.json("classify", encoder("vit"), tmp_path / "large.png", "--ram", "200M")["peak_rss_bytes"]
        < 200e6
    )


def test_random_damage_gives_a_result_or_an_error(zubda, encoder, tmp_path):
    rng = random.Random(4)
    for number in range(400):
        content = bytearray(rng.choice([file for file in FILES.values() if len(file) < 10_000]))
        for _ in range(rng.randrange(1, 4)):
            content[rng.randrange(min(len(content), rng.choice([60, 700, 9000])))] = rng.randrange(256)
        (tmp_path / f"{number}.png").write_bytes(content)
    done = zubda("classify", encoder("vit"), tmp_path, "--json", "--ram", "200M")
    assert done.returncode == 1 and len(json.loads(done.stdout)["results"]) == 400


@pytest.mark.parametrize("start", ["BMW makes cars", "GIF89a is a format", "RIFF is a container"])
def test_a_text_that_begins_like_a_picture_is_a_text(encoder, outputs, tmp_path, start):
    (tmp_path / "lines.txt").write_text(start + "\n")
    assert (
        outputs("classify", encoder("bert"), tmp_path / "lines.txt")
        == outputs("classify", encoder("bert"), "--text", start)
    ).all()


def test_a_cameras_raw_files_are_passed_over(zubda, encoder, tmp_path):
    (tmp_path / "a.jpg").write_bytes(saved())
    (tmp_path / "a.NEF").write_bytes(saved(kind="TIFF"))
    assert len(zubda.json("classify", encoder("vit"), tmp_path)["results"]) == 1
