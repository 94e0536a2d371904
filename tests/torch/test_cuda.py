from pathlib import Path

from tests.harness.gpu import needs_gpu
from tests.harness.torchrun import torchrun

pytestmark = needs_gpu


def test_collectives_and_ddp_on_a_gpu(cluster):
    assert torchrun(cluster, 2, Path(__file__).with_name("cuda_worker.py")).count("ok") == 2


def test_a_rank_with_a_gpu_of_its_own_hands_the_rest_to_nccl(cluster):
    assert torchrun(cluster, 1, Path(__file__).with_name("nccl_worker.py")) == "ok\n"
