"""Encoding a slide without this package: a plain loop, or a peer. `timing.py` runs this file.

A peer runs in its own environment, finds its own tissue, and goes over the slide once per level.
The plain loop is handed its patches. Prints how many were encoded.
"""

import json
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from torchvision import transforms

BATCH = 16


def network(task: dict) -> torch.nn.Module:
    model = timm.create_model(task["architecture"], num_classes=0, **task["arguments"])
    model.load_state_dict(torch.load(task["weights"], weights_only=True))
    return model.eval()


def preprocessing(task: dict) -> transforms.Compose:
    resize = transforms.Resize(task["input_px"], antialias=True)
    normalise = transforms.Normalize(task["mean"], task["std"])
    return transforms.Compose([resize, transforms.ToTensor(), normalise])


def plain(task: dict) -> int:
    import openslide

    slide, model, prepare = openslide.OpenSlide(task["slide"]), network(task), preprocessing(task)
    features, model = [], model.to(task["device"])
    for start in range(0, len(task["boxes"]), BATCH):
        images = []
        for left, top, right, _ in task["boxes"][start : start + BATCH]:
            level = slide.get_best_level_for_downsample(1.05 * (right - left) / task["patch_px"])
            side = round((right - left) / slide.level_downsamples[level])
            images.append(
                prepare(slide.read_region((left, top), level, (side,) * 2).convert("RGB"))
            )
        with torch.inference_mode():
            features.append(model(torch.stack(images).to(task["device"])).cpu())
    return len(torch.cat(features))


def lazyslide(task: dict) -> int:
    import lazyslide as zs
    from wsidata import open_wsi

    slide, model, total = open_wsi(task["slide"]), network(task), 0
    prepare = transforms.Compose([transforms.ToPILImage(), preprocessing(task)])
    zs.pp.find_tissues(slide)
    for level, mpp in enumerate(task["mpps"]):
        key = f"level{level}"
        zs.pp.tile_tissues(slide, task["patch_px"], mpp=mpp, key_added=key)
        options = {"tile_key": key, "batch_size": BATCH, "device": "cpu", "pbar": False}
        total += len(
            zs.tl.feature_extraction(
                slide, model, transform=prepare, return_features=True, **options
            )
        )
    return total


def tiatoolbox(task: dict) -> int:
    import zarr
    from tiatoolbox.models.architecture.vanilla import CNNBackbone
    from tiatoolbox.models.engine.deep_feature_extractor import DeepFeatureExtractor
    from tiatoolbox.models.engine.io_config import IOPatchPredictorConfig

    class Backbone(CNNBackbone):
        def forward(self, images: torch.Tensor) -> torch.Tensor:
            return self.feat_extract(images)

    model, total = Backbone("resnet18"), 0
    model.feat_extract = network(task)
    prepare = transforms.Compose([transforms.ToPILImage(), preprocessing(task)])
    model.preproc_func = lambda patch: prepare(patch).permute(1, 2, 0)
    for level, mpp in enumerate(task["mpps"]):
        shape = [task["patch_px"]] * 2
        config = IOPatchPredictorConfig(
            input_resolutions=[{"units": "mpp", "resolution": mpp}],
            patch_input_shape=shape,
            stride_shape=shape,
        )
        written = DeepFeatureExtractor(model, BATCH, verbose=False).run(
            [Path(task["slide"])],
            ioconfig=config,
            patch_mode=False,
            save_dir=Path(task["scratch"], f"tiatoolbox-{level}"),
            output_type="zarr",
        )
        total += sum(zarr.open(path, mode="r")["features"].shape[0] for path in written.values())
    return total


def wsinfer(task: dict) -> int:
    """It only classifies, so the encoder gets a head. `speedup` is its fastest setting."""
    from wsinfer.modellib.models import LocalModelTorchScript
    from wsinfer.modellib.run_inference import run_inference
    from wsinfer.patchlib import segment_and_patch_directory_of_slides
    from wsinfer_zoo.client import ModelConfiguration
    from wsinfer_zoo.client import TransformConfigurationItem as Step

    encoder, script = network(task), Path(task["scratch"], "wsinfer.pt")
    model = torch.nn.Sequential(encoder, torch.nn.Linear(encoder.num_features, 2)).eval()
    torch.jit.script(model).save(script)
    steps = [
        Step("Resize", {"size": task["input_px"]}),
        Step("ToTensor", None),
        Step("Normalize", {"mean": task["mean"], "std": task["std"]}),
    ]
    folder, total = Path(task["slide"]).parent, 0
    for level, mpp in enumerate(task["mpps"]):
        out = Path(task["scratch"], f"wsinfer-{level}")
        out.mkdir()
        segment_and_patch_directory_of_slides(folder, out, task["patch_px"], mpp)
        config = ModelConfiguration("encoder", 2, ["a", "b"], task["patch_px"], mpp, steps)
        run_inference(folder, out, LocalModelTorchScript(config, str(script)), BATCH, speedup=True)
        (table,) = (out / "model-outputs-csv").iterdir()
        total += len(np.loadtxt(table, delimiter=",", skiprows=1, ndmin=2))
    return total


if __name__ == "__main__":
    name, task_file = sys.argv[1:]
    run = {each.__name__: each for each in (plain, lazyslide, tiatoolbox, wsinfer)}[name]
    print(run(json.loads(Path(task_file).read_text())))
