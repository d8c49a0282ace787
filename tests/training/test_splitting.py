from collections import Counter

import numpy as np
import pytest

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.settings import Classes
from ufcmil_train.cohort.cohort import CohortSlide
from ufcmil_train.cohort.label_table.rows import read_labels
from ufcmil_train.cohort.splitting.splits import patients_per_class, split_patients
from ufcmil_train.fitting.settings import TrainingSettings

CLASSES = Classes(("a", "b", "c"))


def slides_of(patients, seed=0, sites=12, split=lambda patient: ""):
    random, slides = np.random.default_rng(seed), []
    for patient in range(patients):
        site, label = (("site", str(random.integers(sites))),), (0, 0, 0, 1, 1, 2)[patient % 6]
        for n in range(random.integers(1, 4)):
            name = f"{patient}-{n}"
            slides.append(
                CohortSlide(name, str(patient), label, name, 1, groups=site, split=split(patient))
            )
    return slides


def places(splits, of):
    return Counter(key for part in splits.values() for key in set(map(of, part)))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("sites_apart", [False, True])
def test_folds_test_everyone_once_and_never_share_a_patient(seed, sites_apart):
    slides, count = slides_of(150, seed), 2 + seed % 3
    folds = split_patients(
        slides, CLASSES, TrainingSettings(seed, folds=count, sites_apart=sites_apart)
    )
    assert Counter(slide for splits in folds for slide in splits["test"]) == Counter(slides)
    for splits in folds:
        assert Counter(slide for part in splits.values() for slide in part) == Counter(slides)
        assert set(places(splits, lambda slide: slide.patient_id).values()) == {1}
        if sites_apart:
            assert set(places(splits, lambda slide: slide.groups).values()) == {1}
        else:
            wanted = np.array([75, 50, 25]) / count
            assert np.abs(patients_per_class(splits["test"], CLASSES) - wanted).max() < 1


def test_with_two_sites_one_is_the_test_and_with_one_it_is_refused():
    (splits,) = split_patients(slides_of(90, sites=2), CLASSES, TrainingSettings(sites_apart=True))
    assert places(splits, lambda slide: slide.groups)[splits["test"][0].groups] == 1
    with pytest.raises(UfcmilError, match="cannot be divided"):
        split_patients(slides_of(90, sites=1), CLASSES, TrainingSettings(sites_apart=True))


def test_calibration_grows_to_support_alpha_but_the_test_split_stays():
    slides = slides_of(240)
    (plain,), (roomy,) = (
        split_patients(slides, CLASSES, TrainingSettings(alpha=a)) for a in (None, 0.1)
    )
    assert [min(patients_per_class(s["calibration"], CLASSES)) for s in (plain, roomy)] == [6, 9]
    assert patients_per_class(plain["test"], CLASSES) == patients_per_class(roomy["test"], CLASSES)


def test_a_column_fixes_its_splits_and_the_rest_come_out_of_train():
    slides = slides_of(90, split=lambda patient: "test" if patient < 30 else "train")
    (splits,) = split_patients(slides, CLASSES, TrainingSettings())
    assert splits["test"] == [slide for slide in slides if slide.split == "test"]
    assert all(splits.values())
    folds = split_patients(
        slides_of(90, split=lambda patient: str(patient // 30)), CLASSES, TrainingSettings()
    )
    assert [{slide.split for slide in each["test"]} for each in folds] == [{"0"}, {"1"}, {"2"}]
    with pytest.raises(UfcmilError, match="patient 0 in two splits"):
        split_patients(
            [*slides, CohortSlide("x", "0", 0, "x", 1, split="train")], CLASSES, TrainingSettings()
        )
    with pytest.raises(UfcmilError, match="already gives the splits"):
        split_patients(slides, CLASSES, TrainingSettings(folds=5))


def test_the_table_names_splits_and_sites_in_many_ways(tmp_path):
    table = tmp_path / "t.csv"
    table.write_text(
        "slide,label,Set,Centre\n1,a,Val,Leeds\n2,a,Fold 2,leeds \n3,b,TEST,NA\n4,b,3.0,"
    )
    rows = read_labels(table, "set")
    assert [row.split for row in rows] == ["validation", "2", "test", "3"]
    assert [dict(row.groups).get("site") for row in rows] == ["Leeds", "Leeds", "NA", None]
    assert {row.split for row in read_labels(table)} == {""}
    with pytest.raises(UfcmilError, match="row 2: the split is “Leeds”"):
        read_labels(table, "centre")
    with pytest.raises(UfcmilError, match="no column “fold”"):
        read_labels(table, "fold")
