"""napari's sample data hook."""

from ..base.files import cache_dir
from ..slide.generated import generate_slide
from .canvas.layers import LayerData
from .napari_reader import read_for_napari


def generated_slide() -> list[LayerData]:
    """A slide with two lesions that the demo model has never seen."""
    path = cache_dir() / "samples" / "generated-sample.ome.tiff"
    if not path.exists():
        generate_slide(seed=2000, lesions=2).save(path)
    return read_for_napari(str(path))
