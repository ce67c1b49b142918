"""What a package's build code is shown of the user's variables."""

import pytest

from gpuenv.runtime.setup.sources.build_variables import variables_for_builds

FOR_BUILDS = {
    "PATH": "/opt/node@20/bin:/usr/bin",
    "LD_LIBRARY_PATH": "/apps/cuda/12.1/lib64:",
    "CUDA_HOME": "/apps/cuda/12.1",
    "CC": "ccache gcc",
    "CXXFLAGS": "-O2 -isystem /env/include",
    "NVCC_PREPEND_FLAGS": " -ccbin=/env/bin/c++",
    "CMAKE_ARGS": "-DGGML_CUDA=on",
    "TORCH_CUDA_ARCH_LIST": "8.0;9.0a+PTX",
    "MAX_JOBS": "16",
    "DS_BUILD_OPS": "1",
    "FLASH_ATTENTION_FORCE_BUILD": "TRUE",
    "HOROVOD_GPU_OPERATIONS": "NCCL",
    "SOME_SM_LIST": "75 80 86",
    "EBROOTGCCCORE": "/usr",
    "https_proxy": "http://127.0.0.1:3128/",
    "_CONDA_PYTHON_SYSCONFIGDATA_NAME": "_sysconfigdata_x86_64_conda_linux_gnu",
}
SECRETS = {
    "HF_TOKEN": "hf_abc",
    "AWS_SECRET_ACCESS_KEY": "/usr",
    "WANDB_API_KEY": "0123456789abcdef",
    "A_NAME_THAT_SAYS_NOTHING": "hunter2",
    "DOOR": "482913",
    "BASE64": "/9j/4AAQSkZJRg",
    "DATABASE_URL": "postgres://me:hunter2@127.0.0.1/db",
    "PIP_INDEX_URL": "http://127.0.0.1/abc123/simple",
    "HTTPS_PROXY": "http://me:hunter2@127.0.0.1:3128",
    "http_proxy": "me:hunter2@127.0.0.1:3128",
    "CMAKE_REMOTE": "-DFROM=http://127.0.0.1/x?sig=abc",
    "SSH_AUTH_SOCK": "/tmp",
    "GOOGLE_APPLICATION_CREDENTIALS": "/etc/hosts",
    "CUDA_LICENSE_KEY": "abc",
    "VAULT_TOKEN_PATH": "/etc/hosts",
}


def test_a_build_keeps_its_toolchain_and_switches_and_sees_no_secret():
    assert variables_for_builds(FOR_BUILDS | SECRETS) == FOR_BUILDS


@pytest.mark.parametrize("names", ["HF_TOKEN,DOOR", "HF_TOKEN DOOR", " HF_TOKEN, DOOR, UNSET"])
def test_the_user_can_name_further_variables(names):
    assert variables_for_builds(SECRETS | {"GPUENV_BUILD_VARIABLES": names}) == {"HF_TOKEN": "hf_abc", "DOOR": "482913"}
