"""Training a committee on drawn patches. A step costs the same whatever the slides' size."""

from collections.abc import Sequence

import numpy as np
import torch

from napari_ufcmil.networks.ufcmil.committee import Committee

from ..descent import Descent
from .lessons import Lessons
from .slides import Reader, Slide

BATCH = 176


def practise(
    committee: Committee,
    descent: Descent,
    steps: range,
    reader: Reader,
    slides: Sequence[Slide],
    n: int,
    lessons: Lessons,
    random: np.random.Generator,
) -> float:
    """Take these steps of training, and return the members' mean loss."""
    totals = np.array([lesson.sum() for lesson in lessons])
    counts = random.multinomial(len(steps) * BATCH, totals / totals.sum())
    negative, features, labels = reader.network.negative, [], []
    for (slide, bag), lesson, count in zip(reader.each(slides), lessons, counts, strict=True):
        if count:
            drawn = random.choice(lesson.size, count, p=lesson.ravel() / lesson.sum())
            as_clean, patches = np.divmod(drawn, lesson.shape[1])
            features.append(bag.features[n][patches])
            labels.append(np.where(as_clean, negative or 0, slide.label))
    device, members = committee.inner.device, len(committee.inner)
    rows = reader.rows(n, np.concatenate(features))
    targets = torch.from_numpy(np.concatenate(labels)).to(device)
    folds = torch.from_numpy(np.repeat([slide.fold for slide in slides], counts)).to(device)
    batches = torch.from_numpy(random.permutation(len(rows))).to(device).split(BATCH)
    committee.train()
    losses = []
    for step, batch in zip(steps, batches, strict=True):
        loss = committee.loss(rows[batch], targets[batch], folds[batch])
        losses.append(descent.take(step, loss) / members)
    return float(np.mean(losses))
