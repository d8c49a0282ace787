"""Files in the layout of before torch 1.6, which CLAM's first releases wrote."""

import os
import pickle

import pytest
import torch

from napari_ufcmil.base.errors import EncoderError, SlideError
from napari_ufcmil.features.encoders.weights import read_weights
from napari_ufcmil.features.imported.feature_file import read_feature_file
from napari_ufcmil.features.torch_file import load_torch_file


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.delattr(torch.serialization, "_legacy_load")  # which torch 2.16 refuses to use

    def save(content):
        torch.save(content, tmp_path / "a.pt", _use_new_zipfile_serialization=False)
        return tmp_path / "a.pt"

    return save


def test_old_weights_of_every_type_open_whole(save):
    rows = torch.arange(24.0).reshape(4, 6)
    kinds = ("bool", "uint8", "int8", "bfloat16", "half", "short", "int", "double", "long")
    weights = {kind: rows.to(getattr(torch, kind)) for kind in kinds}
    weights |= {"rows": rows, "view": rows[1:].T, "empty": torch.zeros(0)}
    weights |= {f"layer{n}": torch.tensor(n) for n in range(100)}
    torch.testing.assert_close(read_weights(save({"state_dict": weights})), weights, atol=0, rtol=0)


def test_an_old_file_that_is_cut_short_is_refused(save):
    path = save(torch.ones(4, 6))
    assert read_feature_file(path).features.tolist() == [[1] * 6] * 4
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(SlideError, match="damaged"):
            read_feature_file(path)


def test_no_code_in_an_old_file_is_run(save, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # as other tools advise

    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(pickle.UnpicklingError, match="mkdir"):
        load_torch_file(path := save([torch.ones(1), Code()]))
    with pytest.raises(EncoderError, match="not a file of plain tensors"):
        read_weights(path)
    assert not (tmp_path / "ran").exists()
