"""Decoding the text of users' tables."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.text import decode_text

PATH = Path("labels.csv")


@settings(derandomize=True, deadline=None)
@given(
    st.text(st.characters(exclude_categories=["Cc", "Cf", "Cs"], include_characters="\t\r\n")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_unicode_text_is_read_exactly(text, encoding):
    assert decode_text(PATH, text.encode(encoding)) == text


@pytest.mark.parametrize("text", ["WSI,label\n0,–,0.25\n", "N° de lame;größe\n1;µm\n", "Étude\n"])
def test_windows_1252_is_read_exactly(text):
    assert decode_text(PATH, text.encode("cp1252")) == text


@pytest.mark.parametrize("data", ["id,label".encode("utf-16-le"), b"id\n\x81\x8d"])
def test_another_encoding_is_refused_with_the_way_out(data):
    with pytest.raises(UfcmilError, match=r"labels\.csv.*Save it as UTF-8"):
        decode_text(PATH, data)
