import click
import pytest
from PIL import Image

from dynafill.cli.options import (
    SequenceOptions,
    add_sequence_options,
    create_number_list_parser,
    echo_metric_table,
    open_input_sequence,
    open_validated_sequence,
)
from dynafill.common.errors import DynaFillError
from dynafill.evaluation.metric_columns import MetricColumn

parse_size = create_number_list_parser(int, "320x192", lambda sides: len(sides) == 2)


@pytest.mark.parametrize("text", ["320x192", "320×192", "320, 192", "[320 192]"])
def test_number_list_accepts_common_separators(text):
    assert parse_size(None, None, text) == (320, 192)


@pytest.mark.parametrize("text", ["", "320", "320x1.5", "320x" + "9" * 400])
def test_number_list_rejects_invalid_values(text):
    with pytest.raises(click.BadParameter, match="expected a value like 320x192"):
        parse_size(None, None, text)


def test_metric_table_has_the_columns_with_scores(capsys):
    columns = [
        MetricColumn("psnr", "PSNR", 2, "dB"),
        MetricColumn("fid", "FID", 1),
        MetricColumn("top1", "Top", 1, "%"),
    ]
    echo_metric_table({"input": {"psnr": 20}, "model": {"psnr": 30.5, "top1": 12}}, columns)
    assert capsys.readouterr().out.splitlines() == [
        "              PSNR          Top",
        "input     20.00 dB            -",
        "model     30.50 dB        12.0%",
    ]


@pytest.mark.parametrize(("flag", "expected"), [("--invert-masks", False), ("--no-invert-masks", True)])
def test_polarity_flag_reaches_the_masks(tmp_path, flag, expected):
    Image.new("RGB", (6, 4)).save(tmp_path / "photo.png")
    Image.new("1", (6, 4), 1).save(tmp_path / "mask.png")
    results = []

    @click.command()
    @add_sequence_options
    def read_first_pixel(sequence_options):
        (frame,) = open_input_sequence(tmp_path / "photo.png", sequence_options).sequence
        results.append((frame.mask[0, 0], sequence_options.list_used_options()))

    read_first_pixel(["--masks", str(tmp_path / "mask.png"), flag], standalone_mode=False)
    assert results == [(expected, ["--masks", flag])]


@pytest.mark.parametrize(("bit_depth", "expected"), [(14, 187), (16, 47)])
def test_14_bit_or_dark_16_bit_image_requires_a_bit_depth(tmp_path, bit_depth, expected):
    path = tmp_path / "photo.png"
    Image.new("I;16", (6, 4), 12000).save(path)
    with pytest.raises(DynaFillError, match="set --bit-depth to 14 or 16"):
        list(open_validated_sequence(path, SequenceOptions()).sequence)
    (frame,) = open_validated_sequence(path, SequenceOptions(bit_depth=bit_depth)).sequence
    assert (frame.rgb == expected).all()


def test_bit_depth_is_rejected_for_8_bit_images(tmp_path):
    Image.new("RGB", (6, 4)).save(tmp_path / "photo.png")
    with pytest.raises(click.UsageError, match="--bit-depth has no effect"):
        open_validated_sequence(tmp_path / "photo.png", SequenceOptions(bit_depth=12))
