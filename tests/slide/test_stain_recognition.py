"""Telling H&E from other stains, and the names that users give them."""

import numpy as np
import pytest
from skimage.data import immunohistochemistry
from support import GLASS, immunostain_pixels, slide_pixels, write_tiff

from napari_ufcmil.slide.generated import generate_slide
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.stains import fields, recognition
from napari_ufcmil.slide.stains.names import mostly_h_and_e, stain_named
from napari_ufcmil.slide.stains.recognition import Staining, recognise_stain, signs_in

# Optical densities of red, green and blue
NUCLEUS, EOSIN, BLOOD = np.array([(1, 1.3, 0.6), (0.1, 0.5, 0.22), (0.3, 1.7, 1.4)])
COUNTERSTAIN, DAB, RED = np.array([(0.8, 0.78, 0.45), (0.8, 1.2, 1.6), (0.4, 1.5, 0.85)])
SCHIFF, CLEAR = np.array([(1.2, 2, 0.8), (0.1, 0.1, 0.07)])


def tissue(nuclei, ground, other=None, share=0.0, on_white=True):
    """400 px of tissue at 1 µm/px. In a `share` of it, `other` takes the place of the ground."""
    y, x = np.indices((400, 400))
    density = np.where((y < 400 * share)[..., None], ground if other is None else other, ground)
    density = np.where((np.hypot(x % 12 - 6, y % 12 - 6) < 3.5)[..., None], nuclei, density)
    density *= np.random.default_rng(0).uniform(0.8, 1.2, (400, 400, 1))
    return np.pad(GLASS * np.exp(-density) - GLASS, [(60 * on_white,) * 2] * 2 + [(0, 0)]) + GLASS


def signs(tmp_path, pixels, mpp=1):
    with open_slide(write_tiff(tmp_path / "slide.tiff", pixels.astype(np.uint8), mpp)) as slide:
        return signs_in(fields.sample_fields(slide))


@pytest.mark.parametrize(
    ("pixels", "sign"),
    [
        (tissue(COUNTERSTAIN, CLEAR), "no_eosin"),
        (tissue(COUNTERSTAIN, CLEAR, DAB, 0.5), "no_eosin"),
        (tissue(COUNTERSTAIN, CLEAR, RED, 0.04), "no_eosin"),
        (tissue(COUNTERSTAIN, CLEAR, RED, 0.6), "red_chromogen"),
        (tissue(2 * COUNTERSTAIN, (0.3, 0.45, 0.2), SCHIFF, 0.3), "schiff"),
        (immunohistochemistry(), "no_eosin"),
    ],
)
def test_each_kind_of_other_stain_shows_its_own_sign(tmp_path, pixels, sign):
    found = signs(tmp_path, pixels)
    assert (found.staining, found._fields[np.argmax(found)]) == (Staining.OTHER, sign)


STILL_H_AND_E = {
    "faded": tissue(NUCLEUS / 3, EOSIN / 3),
    "dark": tissue(NUCLEUS * 1.7, EOSIN * 1.7),
    "poor in eosin": tissue(NUCLEUS * (1, 0.87, 0.95), EOSIN / 4),
    "a scar": tissue(EOSIN * 2, EOSIN),
    "pale and bloody": tissue(NUCLEUS / 2, EOSIN / 3, BLOOD, 0.6),
    "pigmented": tissue(NUCLEUS, EOSIN, DAB, 0.7),
}


@pytest.mark.parametrize("name", STILL_H_AND_E)
def test_an_odd_h_and_e_is_still_one(tmp_path, name):
    assert signs(tmp_path, STILL_H_AND_E[name]).staining == Staining.H_AND_E


def test_generated_tissue_is_h_and_e(tmp_path):
    assert signs(tmp_path, generate_slide(0, 2, (768, 576)).pixels, 0.5).staining == "H&E"


def test_a_shadow_or_bare_glass_is_not_set_aside(tmp_path):
    glass = np.full((500, 500, 3), GLASS)
    assert max(signs(tmp_path, glass)) == 0
    glass[100:400] = (150, 150, 155)
    assert signs(tmp_path, glass).staining == Staining.DOUBTFUL


def test_a_trace_of_eosin_or_a_cast_without_glass_is_doubtful(tmp_path):
    trace = np.array((0.06, 0.0695, 0.03))
    assert signs(tmp_path, tissue(trace * 12, trace)).staining == Staining.DOUBTFUL
    green = tissue(NUCLEUS / 2, EOSIN / 4, on_white=False) * (0.88, 1, 0.88)
    assert signs(tmp_path, green).staining == Staining.DOUBTFUL


def test_the_hardest_real_h_and_e_is_not_even_doubtful(public_data):
    hardest = {f"ocelot/slides/{n}.jpg": 0.778 for n in ("030", "179", "397")}
    hardest |= {f"pen/thumbnail_000{n}.jpg": 20 for n in (34, 36)}
    for name, mpp in hardest.items():
        with open_slide(public_data / name, mpp) as slide:
            assert recognise_stain(slide) == Staining.H_AND_E, name


def test_a_large_slide_without_a_pyramid_is_sampled_on_a_lattice(tmp_path, monkeypatch):
    monkeypatch.setattr(fields, "_MOST_COARSEST_PIXELS", 100)
    monkeypatch.setattr(fields, "_LATTICE", 8)
    assert signs(tmp_path, tissue(COUNTERSTAIN, CLEAR, DAB, 0.5)).staining == Staining.OTHER
    assert signs(tmp_path, tissue(NUCLEUS, EOSIN)).staining == Staining.H_AND_E


def test_the_answer_is_kept_until_the_file_changes(tmp_path, monkeypatch):
    reads, sample = [], recognition.sample_fields
    monkeypatch.setattr(recognition, "sample_fields", lambda e: reads.append(e) or sample(e))
    found = []
    for pixels in (immunostain_pixels(), None, slide_pixels()[:300]):
        if pixels is not None:
            write_tiff(tmp_path / "a.tiff", pixels)
        with open_slide(tmp_path / "a.tiff") as slide:
            found.append(recognise_stain(slide))
    assert (found, len(reads)) == (["other", "other", "H&E"], 2)


def test_the_spellings_of_h_and_e_are_known():
    same = (
        "he",
        "H&E",
        "H + E",
        "H and E",
        "H.E.",
        "HE2",
        "H&E level 3",
        "HES",
        "Hämatoxylin-Eosin",
    )
    assert set(map(stain_named, same)) == {"H&E"}
    others = ["HER2", "Hep Par 1", "PAS", "CK7", "Ziehl-Neelsen", "AE1/AE3", ""]
    assert set(map(stain_named, ("Routine", "frozen section", "Hematoxylin", "yes", "2"))) == {""}
    assert list(map(stain_named, others)) == others
    assert list(map(stain_named, ("cytokeratin", "other"))) == ["Cytokeratin", "Other stain"]
    assert (mostly_h_and_e(["", "CK7"]), mostly_h_and_e(["H&E", "CK7", "PAS"])) == (True, False)
