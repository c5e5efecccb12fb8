import pytest

from town_graphs.opendrive.document import decode_opendrive


@pytest.mark.parametrize(
    ("declared_encoding", "actual_encoding"),
    [
        ("UTF-8", "utf-8-sig"),
        ("UTF-16", "utf-16"),
        ("UTF-16", "utf-16-be"),
        ("UTF-16", "utf-8"),
        ("UTF-8", "utf-16"),
        ("ISO-8859-1", "latin-1"),
        ("ISO-8859-1", "utf-8"),
        ("GBK", "gbk"),
    ],
)
def test_decode_opendrive_returns_text_with_lf_line_endings(declared_encoding, actual_encoding):
    text = f'<?xml version="1.0" encoding="{declared_encoding}"?>\n<OpenDRIVE><road id="Allée"/></OpenDRIVE>\n'
    assert decode_opendrive(text.replace("\n", "\r\n").encode(actual_encoding)) == text
