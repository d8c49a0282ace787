"""An int8 encoder in torch, against ONNX Runtime. The CPU runs the very code that a GPU runs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest
import torch
from support import CPU, write_tiff
from test_int8 import at_int8, tiny_transformer
from torch.utils._python_dispatch import TorchDispatchMode

from napari_ufcmil.analysis.analyser import Analyser
from napari_ufcmil.base.progress import no_progress
from napari_ufcmil.features.encoders import backends
from napari_ufcmil.features.encoders.feature_maps import pooled_in_parts
from napari_ufcmil.features.encoders.graphs.operators import OPERATORS
from napari_ufcmil.features.encoders.graphs.torch_graph import TorchGraph
from napari_ufcmil.features.encoders.int8 import load_int8, load_int8_maps
from napari_ufcmil.features.encoders.int8_on_gpu import Int8OnDevice
from napari_ufcmil.model.card import MODEL_FORMAT
from napari_ufcmil.model.included import LYMPH_NODE, model_path
from napari_ufcmil.slide.generated import generate_slide
from napari_ufcmil.slide.slide import open_slide

INCLUDED = model_path(Path(LYMPH_NODE))
PIPELINE = MODEL_FORMAT.read(INCLUDED)[0].pipeline
PIXELS = generate_slide(1, 2, (384, 384)).pixels
PATCHES = PIXELS.reshape(4, 96, 4, 96, 3).swapaxes(1, 2).reshape(-1, 96, 96, 3)[4:12]
GPUS = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}


@pytest.fixture
def cpu_as_gpu(monkeypatch):
    monkeypatch.setattr(backends, "is_gpu", lambda _: True)


@pytest.fixture(params=["cpu", *(pytest.param(name, marks=pytest.mark.gpu) for name in GPUS)])
def device(request):
    if not GPUS.get(request.param, True):
        pytest.skip(f"no {request.param} device")
    return torch.device(request.param)


@pytest.fixture(params=["included", "8 bits", "resnet", "transformer"])
def encoder(request, tiny_encoder, tmp_path):
    """A pipeline, its weights, and patches for it."""
    if request.param in ("included", "8 bits"):
        return replace(PIPELINE, weight_bits=8 if "8" in request.param else 7), INCLUDED, PATCHES
    spec = tiny_encoder if request.param == "resnet" else tiny_transformer(tmp_path)
    return at_int8(spec), None, PATCHES[:, :32, :32].copy()


def worst_difference(found, expected):
    found, expected = (each.astype(float).reshape(len(each), -1) for each in (found, expected))
    return (np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


@pytest.mark.usefixtures("cpu_as_gpu")
def test_features_are_those_of_onnx_runtime(device, encoder, said):
    pipeline, weights, patches = encoder
    back_end = backends.load_back_end(pipeline, device, weights, no_progress)
    assert not said
    assert isinstance(back_end.prepare(patches), torch.Tensor)
    found, expected = back_end.encode(patches), load_int8(pipeline, weights).encode(patches)
    assert found.dtype == np.float16
    assert worst_difference(found, expected) < (0.01 if weights is None else 0.002)
    if back_end.in_parts:
        expected = load_int8_maps(pipeline, weights).encode_in_parts(patches)
        assert worst_difference(back_end.in_parts().encode(patches), expected) < 0.01
        assert not said


def test_the_included_model_gives_the_same_scores(device, tmp_path, monkeypatch):
    with open_slide(write_tiff(tmp_path / "a.tiff", PIXELS), 1.0) as slide:
        expected = Analyser(INCLUDED, "cpu", store=tmp_path / "a").analyse(slide, stain="H&E")
        monkeypatch.setattr(backends, "is_gpu", lambda _: True)
        found = Analyser(INCLUDED, device.type, store=tmp_path / "b").analyse(slide, stain="H&E")
    assert (found.precision, found.warnings) == ("int8", expected.warnings)
    np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=0.002)
    np.testing.assert_allclose(found.patch_scores(-1), expected.patch_scores(-1), atol=0.002)


def test_all_the_work_is_in_float32_on_the_device(encoder):
    """Apple's MPS has no float64 and few integer kernels."""
    pipeline, weights, patches = encoder
    twin, used = Int8OnDevice(load_int8(pipeline, weights), torch.device("meta")), set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, given=(), named=None):
            tensors = (each for each in given if isinstance(each, torch.Tensor))
            used.update((each.device.type, each.dtype) for each in tensors if each.numel() > 1)
            return operator(*given, **(named or {}))

    batch = twin.prepare(patches).to("meta").float()
    with Watch():
        assert len(twin(batch)) == len(patches)
    masks_and_indices = {("meta", torch.bool), ("meta", torch.int64)}
    assert used - masks_and_indices == {("meta", torch.float32)}


def test_a_batch_is_halved_until_it_fits(monkeypatch):
    int8, sizes, run = load_int8(PIPELINE, INCLUDED), [], TorchGraph.__call__

    def with_little_memory(graph, batch):
        sizes.append(len(batch))
        if len(batch) > 3:
            raise torch.OutOfMemoryError
        return run(graph, batch)

    monkeypatch.setattr(TorchGraph, "__call__", with_little_memory)
    twin = Int8OnDevice(int8, CPU)
    assert worst_difference(twin.finish(twin.prepare(PATCHES)), int8.encode(PATCHES)) < 0.002
    assert sizes == [8, 4, 2, 2, 2, 2]


@pytest.mark.usefixtures("cpu_as_gpu")
@pytest.mark.parametrize(
    ("add", "cause"),
    [
        (None, "it needs the ONNX operator Add"),
        (torch.maximum, "its features there differ by"),
        (lambda a, b: a * torch.nan, "its features there differ by nan"),
        (lambda a, b: a.view(7, -1), "shape"),
    ],
)
def test_what_a_device_cannot_do_right_is_done_on_the_cpu(monkeypatch, said, add, cause):
    if add:
        monkeypatch.setitem(OPERATORS, "Add", add)
    else:
        monkeypatch.delitem(OPERATORS, "Add")
    found = backends.load_back_end(PIPELINE, CPU, INCLUDED, no_progress).encode(PATCHES)
    np.testing.assert_array_equal(found, load_int8(PIPELINE, INCLUDED).encode(PATCHES))
    (note,) = said
    assert note.startswith(f"The encoder small-net runs on the CPU and not on cpu ({cause}")


@pytest.mark.parametrize(
    "nodes",
    [
        "a, b = Split<axis = -1, num_outputs = 2>(x) c = Sigmoid(a) y = Mul(c, b)",
        "sizes = Constant<value_ints = [1, 5]>() a, y = Split<axis = 2>(x, sizes)",
        'a = Relu(x) y = Gelu<approximate = "tanh">(a)',
        "last = Constant<value_int = -1>() y = Gather<axis = -2>(x, last)",
        "a = Relu(x) b, c, d = DynamicQuantizeLinear(a) y = Cast<to = 1>(b)",
        "a, b, c = DynamicQuantizeLinear(x) y = Cast<to = 1>(a)",
    ],
)
def test_operators_of_larger_encoders_and_each_item_s_own_range(device, nodes):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20]>'
        f"graph (float[1, 6, 6] x) => (float y) {{ {nodes} }}"
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    for node in [each for each in model.graph.node if each.op_type == "Constant"]:
        value = np.array(onnx.helper.get_attribute_value(node.attribute[0]), np.int64)
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, node.output[0]))
        model.graph.node.remove(node)
    sizes = np.array([1, 50, 0], np.float32)[:, None, None]
    items = np.random.default_rng(0).standard_normal((3, 6, 6), np.float32) * sizes
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = [session.run(None, {"x": each[None]})[0] for each in items]
    (found,) = TorchGraph(model.SerializeToString(), device)(torch.from_numpy(items).to(device))
    np.testing.assert_allclose(found.cpu(), np.vstack(expected), 1e-5, 1e-5)


def test_parts_are_the_means_of_their_places_on_each_map(device):
    stages = [torch.arange(side**2.0, device=device).view(1, 1, side, side) for side in (8, 5, 4)]
    pooled = pooled_in_parts(stages).cpu().numpy()
    assert pooled.shape == (1, 4, 4, 3)
    # The first part is 0, 1, 8 and 9 of the largest map, and 0, 1, 5 and 6 of the next.
    np.testing.assert_allclose(
        pooled[0, [0, 0, 3], [0, 3, 3]], [[4.5, 3, 0], [10.5, 6, 3], [58.5, 21, 15]]
    )
