import pytest

from support.gpu_kernels import check_random_kernel


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--gpu-seeds")))


@pytest.mark.slow
def test_a_kernel_of_random_shapes_is_exact(seed, gpu):
    check_random_kernel(seed + 3000 * gpu["target"].endswith("90"), **gpu)
