"""Reading depth files."""

import zipfile

import numpy as np
import OpenEXR
import pytest
from PIL import Image

from dynafill.common.errors import DynaFillError
from dynafill.io.depth_images import list_depth_files, read_depth_image

DEPTH_M = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


def write_exr(path, **channels):
    OpenEXR.File({}, channels).write(str(path))


def write_oversized_header(file):
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})


@pytest.mark.parametrize("suffix", [".png", ".pgm", ".tif"])
def test_largest_16_bit_value_is_no_reading(tmp_path, suffix):
    Image.fromarray(np.array([[65535, 65534, 7]], np.uint16)).save(tmp_path / f"0{suffix}")
    assert read_depth_image(tmp_path / f"0{suffix}").tolist() == [[0, 65534, 7]]


def test_8_bit_depth_is_rejected(tmp_path):
    Image.new("L", (3, 2)).save(tmp_path / "0.png")
    with pytest.raises(DynaFillError, match="16 bits"):
        read_depth_image(tmp_path / "0.png")


@pytest.mark.parametrize(("scale", "dtype"), [("-1.0", "<f4"), ("1.0", ">f4")])
def test_pfm_rows_are_stored_from_the_bottom(tmp_path, scale, dtype):
    (tmp_path / "0.pfm").write_bytes(f"Pf\n3 2\n{scale}\n".encode() + DEPTH_M[::-1].astype(dtype).tobytes())
    assert np.array_equal(read_depth_image(tmp_path / "0.pfm"), DEPTH_M)


@pytest.mark.parametrize(
    "channels",
    [
        {"Y": DEPTH_M.astype(np.float16)},
        {"R": DEPTH_M, "G": DEPTH_M, "B": DEPTH_M, "A": np.ones_like(DEPTH_M)},
        {"R": DEPTH_M + 1, "Layer.Normal.Z": DEPTH_M + 2, "Layer.Depth.Z": DEPTH_M},
    ],
)
def test_exr_gives_its_depth_channel(tmp_path, channels):
    write_exr(tmp_path / "0.exr", **channels)
    assert np.array_equal(read_depth_image(tmp_path / "0.exr"), DEPTH_M)


def test_exr_background_is_no_reading(tmp_path):
    write_exr(tmp_path / "0.exr", Z=np.array([[2, 1e10]], np.float32))
    assert read_depth_image(tmp_path / "0.exr").tolist() == [[2, 0]]


def test_exr_in_color_is_rejected(tmp_path):
    write_exr(tmp_path / "0.exr", R=DEPTH_M, G=DEPTH_M + 1, B=DEPTH_M)
    with pytest.raises(DynaFillError, match="named Z"):
        read_depth_image(tmp_path / "0.exr")


@pytest.mark.parametrize("arrays", [{"arr_0": DEPTH_M[None]}, {"confidence": DEPTH_M + 1, "depth": DEPTH_M}])
def test_npz_gives_its_only_array_or_the_one_named_depth(tmp_path, arrays):
    np.savez_compressed(tmp_path / "0.npz", **arrays)
    assert np.array_equal(read_depth_image(tmp_path / "0.npz"), DEPTH_M)


def test_npz_with_ambiguous_arrays_is_rejected(tmp_path):
    np.savez(tmp_path / "0.npz", left=DEPTH_M, right=DEPTH_M)
    with pytest.raises(DynaFillError, match="one named 'depth'"):
        read_depth_image(tmp_path / "0.npz")


@pytest.mark.parametrize("file_name", ["0.npy", "0.npz"])
def test_oversized_array_is_rejected_from_its_header(tmp_path, file_name):
    with (tmp_path / "0.npy").open("wb") as file:
        write_oversized_header(file)
    with zipfile.ZipFile(tmp_path / "0.npz", "w") as archive:
        archive.write(tmp_path / "0.npy", "depth.npy")
    with pytest.raises(DynaFillError, match="64 million"):
        read_depth_image(tmp_path / file_name)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".exr", ".pfm"])
def test_damaged_file_is_named_in_the_error(tmp_path, suffix):
    (tmp_path / f"damaged{suffix}").write_text("not a depth file")
    with pytest.raises(DynaFillError, match=f"damaged{suffix}"):
        read_depth_image(tmp_path / f"damaged{suffix}")


def test_previews_beside_float_depth_are_not_listed(tmp_path):
    write_exr(tmp_path / "0.exr", Z=DEPTH_M)
    Image.new("RGB", (3, 2)).save(tmp_path / "0.png")
    assert list_depth_files(tmp_path) == [tmp_path / "0.exr"]
