"""A model from a GPU, made valid on a CPU."""

from dataclasses import replace

import pytest
from support import make_cohort, ufcmil_train

from napari_ufcmil.analysis.analyser import Analyser
from napari_ufcmil.model.card import MODEL_FORMAT


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_it_is_recalibrated_at_the_devices_precision(model_file, tmp_path, capsys, precision):
    card, weights = MODEL_FORMAT.read(model_file)
    pipeline = replace(card.pipeline, precision=precision)
    old, new = tmp_path / "gpu.ufcmil", tmp_path / "out" / "model.ufcmil"
    MODEL_FORMAT.write(old, replace(card, pipeline=pipeline), weights)
    assert any(precision in warning.values for warning in Analyser(old, "cpu").warnings)

    lab = make_cohort(tmp_path, ["tumour", "normal"])  # none is a training slide
    slides = ["--labels", lab / "labels.csv", "--slides", lab / "slides", "--alpha", 0.5]
    for _ in range(2):
        options = ["--model", old, "--out", new.parent, "--device", "cpu"]
        assert ufcmil_train("calibrate", *slides, *options) == 0
        assert f"at {precision} precision, which cpu lacks" in capsys.readouterr().err
    recalibrated = Analyser(new, "cpu")
    assert recalibrated.card.without_calibration() == card.without_calibration()
    assert (recalibrated.card.calibration.patients, recalibrated.warnings) == ((1, 1), [])
