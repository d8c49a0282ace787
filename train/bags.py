"""A cohort's bags, for code that reads them again and again."""

from napari_ufcmil.features.bag import Bag

from .cohort import Cohort, Member

_KEPT_BYTES = 4 * 2**30


class Bags:
    """From memory while the cohort fits there, else from the store."""

    def __init__(self, cohort: Cohort) -> None:
        self.cohort = cohort
        self._kept: dict[Member, Bag] = {}
        self._kept_bytes = 0

    def __getitem__(self, member: Member) -> Bag:
        if member in self._kept:
            return self._kept[member]
        bag = self.cohort.bag(member)
        if self._kept_bytes < _KEPT_BYTES:
            self._kept[member] = bag
            self._kept_bytes += sum(features.nbytes for features in bag.features)
        return bag
