import gc
import logging
import os
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from support import TINY_ENCODER, make_cohort, train_arguments, ufcmil_train

from napari_ufcmil.features.encoders.resolve import resolve_encoder


def pytest_collection_finish():
    # napari collects garbage whenever a layer goes: spare it all that the libraries have loaded.
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UFCMIL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("UFCMIL_DATA", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """A small random network: enough to tell generated lesions apart, and needs no download."""
    torch.manual_seed(0)
    network = timm.create_model(TINY_ENCODER, zero_init_last=False)
    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    safetensors.torch.save_file(network.state_dict(), path)
    return path


@pytest.fixture(scope="session")
def tiny_encoder(private_cache, tiny_weights):
    return resolve_encoder(TINY_ENCODER, tiny_weights)


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    return make_cohort(tmp_path_factory.mktemp("cohort"), ["normal", "tumour"] * 16)


@pytest.fixture(scope="session")
def trained(private_cache, tmp_path_factory, cohort, tiny_weights):
    """The folder of one real run of `ufcmil-train run`."""
    out = tmp_path_factory.mktemp("run")
    assert ufcmil_train("run", *train_arguments(cohort, tiny_weights), "--out", out) == 0
    return out


@pytest.fixture(scope="session")
def model_file(trained):
    return trained / "model.ufcmil"


@pytest.fixture(scope="session")
def public_data():
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("UFCMIL_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("the public test data is absent; set UFCMIL_TEST_DATA")
    return folder


@pytest.fixture
def said(monkeypatch):
    """The lines that a command would show."""
    lines = []
    for level in ("info", "warning"):
        monkeypatch.setattr(logging.getLogger("ufcmil"), level, lines.append)
    return lines
