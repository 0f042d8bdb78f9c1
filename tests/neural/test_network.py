import math
import sys

import numpy as np
import pytest
from neural.models import TINY, TINY_DISTILBERT, save_model

from preprocessors.builtins.gpu_checks import FULL_SIZE, check_ner
from preprocessors.builtins.ner.architecture import read_architecture
from preprocessors.builtins.ner.network import CpuSteps, GpuSteps, kernel_source, read_network
from preprocessors.device import to_host

# Sizes that fill neither a warp nor a pack, as TinyBERT's do not.
AWKWARD = TINY._replace(width=78, inner_width=50, heads=3, layers=1, epsilon=1e-2)
LENGTHS = np.array([3, 7, 7, 1, 7, 16, 33, 48])
IDS = np.random.default_rng(0).integers(TINY.vocabulary, size=LENGTHS.sum())
each_gpu = pytest.mark.parametrize(
    "device", ["double", pytest.param("cupy", marks=pytest.mark.gpu)]
)
each_architecture = pytest.mark.parametrize(
    "architecture", [TINY, TINY_DISTILBERT, AWKWARD], ids=["bert", "distilbert", "awkward"]
)


def logits(folder, xp, dtype="float32"):
    architecture = read_architecture(folder / "config.json", "tiny")
    network = read_network(folder / "model.safetensors", architecture, xp, dtype)
    return to_host(network.logits(IDS, LENGTHS))


@each_architecture
def test_logits_are_those_of_transformers(architecture, xp, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    save_model(tmp_path, architecture, layer_norm_eps=architecture.epsilon)
    reference = transformers.AutoModelForTokenClassification.from_pretrained(tmp_path)
    with torch.no_grad():
        sequences = torch.tensor(IDS).split(LENGTHS.tolist())
        expected = torch.cat([reference(ids[None]).logits[0] for ids in sequences]).numpy()
    np.testing.assert_allclose(logits(tmp_path, xp), expected, rtol=0, atol=1e-5, strict=True)


@each_architecture
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 2e-2)])
@each_gpu
def test_the_kernels_agree_with_numpy(architecture, dtype, tolerance, device, tmp_path, request):
    save_model(tmp_path, architecture, layer_norm_eps=architecture.epsilon)
    found = logits(tmp_path, request.getfixturevalue(device), dtype)
    np.testing.assert_allclose(found, logits(tmp_path, np), rtol=0, atol=tolerance, strict=True)


def steps_on(xp):
    return CpuSteps(TINY) if xp is np else GpuSteps(TINY, np.dtype("float32"), xp)


@pytest.mark.filterwarnings("error")
def test_gelu_is_the_exact_one(xp):
    x = np.append(np.linspace(-12, 12, 64_000 - 4), [-1e9, -300, 300, 1e9]).astype(np.float32)
    expected = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    found = steps_on(xp).add_gelu(xp.asarray(x.reshape(-1, 64)), xp.zeros(64, xp.float32))
    np.testing.assert_allclose(to_host(found).ravel(), expected, rtol=3e-7, atol=3e-7)


def test_attention_survives_scores_that_overflow_exp(xp):
    qkv = np.zeros((3, 3, TINY.width), np.float32)
    qkv[:, 0], qkv[:, 1], qkv[:, 2] = [[100], [-100], [0]], [[1], [3], [2]], [[10], [20], [60]]
    bounds = xp.asarray([0, 3], xp.int32)
    bias = xp.zeros(TINY.width, xp.float32)
    context = steps_on(xp).attend(xp.asarray(qkv.reshape(3, -1)), bias, bounds)
    np.testing.assert_allclose(to_host(context)[:, 0], [20, 10, 30], rtol=1e-6)


@each_gpu
def test_attention_covers_more_queries_than_a_head_has_threads(device, request):
    xp = request.getfixturevalue(device)
    qkv = np.random.default_rng(0).standard_normal((205, 3 * TINY.width), np.float32)
    arguments = qkv, qkv[0, : TINY.width].copy(), np.array([0, 5, 205], np.int32)
    expected = steps_on(np).attend(*map(np.copy, arguments))
    found = steps_on(xp).attend(*map(xp.asarray, arguments))
    np.testing.assert_allclose(to_host(found), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("architecture", [FULL_SIZE[0], AWKWARD], ids=["base", "awkward"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_nvrtc_compiles_the_kernels(architecture, dtype):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC is not installed")
    headers = pytest.importorskip("cuda.pathfinder").find_nvidia_header_directory("cudart")
    if not headers:
        pytest.skip("the CUDA toolkit is not installed")
    source = kernel_source(architecture, np.dtype(dtype)).encode()
    _, program = nvrtc.nvrtcCreateProgram(source, b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, 2, [b"-arch=sm_90", f"-I{headers}".encode()])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()


def test_the_gpu_check_covers_both_architectures_and_dtypes_without_the_extra(double, monkeypatch):
    for module in ("huggingface_hub", "safetensors", "threadpoolctl", "tokenizers"):
        monkeypatch.setitem(sys.modules, module, None)
    checks = check_ner(double, (TINY, TINY_DISTILBERT), cpu_sentences=2, gpu_sentences=3)
    assert [check.name for check in checks if check.agrees] == [
        "ner bert float32",
        "ner bert float16",
        "ner distilbert float32",
        "ner distilbert float16",
    ]


@pytest.mark.parametrize("damage", [1.5, np.nan])
def test_the_gpu_check_notices_a_wrong_kernel(double, monkeypatch, damage):
    monkeypatch.setattr(GpuSteps, "add_gelu", lambda self, x, bias: x * damage)
    assert [check.agrees for check in check_ner(double, (TINY,), 2, 3)] == [False, False]


@pytest.mark.gpu
def test_a_real_gpu_passes_the_check_at_full_size(cupy):
    assert [check for check in check_ner(cupy) if not check.agrees] == []


@each_architecture
def test_int8_is_near_float32_and_does_not_depend_on_the_batch(architecture, tmp_path):
    pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    save_model(tmp_path, architecture, layer_norm_eps=architecture.epsilon)
    exact, together = logits(tmp_path, np), logits(tmp_path, np, "int8")
    assert 0 < np.abs(together - exact).mean() < 0.05 * exact.std()
    read = read_architecture(tmp_path / "config.json", "tiny")
    network = read_network(tmp_path / "model.safetensors", read, np, "int8")
    alone = [network.logits(ids, [len(ids)]) for ids in np.split(IDS, np.cumsum(LENGTHS)[:-1])]
    np.testing.assert_allclose(np.concatenate(alone), together, rtol=0, atol=1e-5)
