"""CUDA against fp32 on the CPU, on the small checkpoints: `make test-gpu`."""

import pytest
import torch

import capfilt
from capfilt import Captioner, Filter
from tests.helpers import decisions, picture

pytestmark = pytest.mark.gpu
PICTURES = [picture(seed) for seed in range(11)]
DECODINGS = [{"decoding": "greedy"}, {"num_captions": 2}, {"decoding": "beam", "num_captions": 2}]


@pytest.fixture(autouse=True)
def true_fp32(monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.mark.parametrize("cuda_graphs", [False, True])
@pytest.mark.parametrize("options", DECODINGS, ids=str)
def test_captions(captioner, options, cuda_graphs):
    options = options | {"precision": "fp32", "batch_size": 4}
    on_gpu = Captioner.load(captioner, device="cuda", cuda_graphs=cuda_graphs, **options)
    on_cpu = Captioner.load(captioner, device="cpu", **options)
    assert on_gpu.caption(PICTURES) == on_cpu.caption(PICTURES)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("options", DECODINGS, ids=str)
def test_a_graph_decodes_as_eager_kernels_do_in_half_precision(captioner, options, precision):
    options = options | {"precision": precision, "batch_size": 4, "device": "cuda"}
    graph, eager = (Captioner.load(captioner, cuda_graphs=on, **options) for on in (True, False))
    assert graph.caption(PICTURES[:8]) == eager.caption(PICTURES[:8])


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.1), ("fp16", 0.02)]
)
def test_scores(itm, adapter, precision, tolerance):
    texts = [["a red square", "two big dogs"]] * len(PICTURES)
    for model in (itm, adapter):
        on_gpu = Filter.load(model, device="cuda", precision=precision).score(PICTURES, texts)
        on_cpu = Filter.load(model, device="cpu").score(PICTURES, texts)
        torch.testing.assert_close(on_gpu, on_cpu, atol=tolerance, rtol=0)


def test_a_run_with_a_worker_per_gpu(data, tmp_path, models):
    capfilt.run(data, tmp_path / "cpu", **models)
    assert capfilt.run(
        data, tmp_path / "gpu", **models | {"device": "cuda"}, precision="fp32"
    ).complete
    on_cpu = [pytest.approx(row, abs=1e-3) for row in decisions(tmp_path / "cpu")]
    assert decisions(tmp_path / "gpu") == on_cpu
