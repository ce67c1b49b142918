# Written by gpuenv. Checksum: 1a4d59329414
# Install with `gpuenv install`. micromamba can install the packages too.
version: 1
metadata:
  content_hash:
    linux-64: fc4edef3132b41a0f43aa67a02c7ad8d7df17df0b051ab7a8e9d9aa960bfa953
  channels:
  - url: http://127.0.0.1/conda/conda-forge
    used_env_vars: []
  platforms:
  - linux-64
  sources:
  - environment.yml
  custom_metadata:
    created_by: gpuenv
    gpuenv_format: '1'
    gpuenv_request: '{"specs": ["torch", "six", "conda:ffmpeg"], "build": [], "python": "3.11", "cuda": null, "source": "conda", "channels": [], "torch_index": null, "allow_ptx_jit": false, "strict_driver": false}'
    gpuenv_targets: '[{"name": "GeForce RTX 3080", "capability": "8.6", "driver": "550.120", "wsl": false, "platform": "linux-64", "glibc": "2.28"}]'
    gpuenv_builds: '[{"framework": "torch", "version": "2.10.0", "source": "conda-forge", "platform": "linux-64", "cuda": "12.9", "cudnn": "9.17.0", "code": ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"], "evidence": "measured"}]'
    gpuenv_needs: '{"driver": "525.60.13", "cuda": "12.9", "glibc": "2.25"}'
    gpuenv_source_builds: '[]'
    gpuenv_environment: '{"nvcc": "12.9", "chosen": ["cuda-nvcc", "cuda-version", "ffmpeg", "gxx_linux-64", "libcudnn", "nccl", "ninja", "numpy", "pip", "python", "pytorch", "setuptools", "sysroot_linux-64"], "no_deps": [], "download_size": 6602}'
package:
- name: cuda-nvcc
  version: 12.9.1
  manager: conda
  platform: linux-64
  dependencies:
    cuda-version: 12.9.*
  url: http://127.0.0.1/conda/conda-forge/linux-64/cuda-nvcc-12.9.1-0.tar.bz2
  hash:
    md5: 31923d8a63e77e928c10d0900f56a143
    sha256: 26c4003180e9740ce7c051de1a9d97fc4487f90317cb31e18914f4e37102da97
  category: main
  optional: false
- name: cuda-version
  version: '12.9'
  manager: conda
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/conda/conda-forge/linux-64/cuda-version-12.9-0.tar.bz2
  hash:
    md5: a3cbe3f9438da6b0983247be0ea028a8
    sha256: e0a48b2bba8db7bae43ab5d8a666171ae88f05ac3d8ea088ce10f931ac50d350
  category: main
  optional: false
- name: ffmpeg
  version: '7.0'
  manager: conda
  platform: linux-64
  dependencies:
    __glibc: '>=2.17,<3.0.a0,>=2.25'
  url: http://127.0.0.1/conda/conda-forge/linux-64/ffmpeg-7.0-0.tar.bz2
  hash:
    md5: 47d8cb48a00c0a8882540e6147aaec21
    sha256: 90332f73dd00321350aa09b9cffcbd395e07613201466d76ebb3bfae7fb0ff47
  category: main
  optional: false
- name: gxx_linux-64
  version: 14.4.0
  manager: conda
  platform: linux-64
  dependencies:
    sysroot_linux-64: '*'
  url: http://127.0.0.1/conda/conda-forge/linux-64/gxx_linux-64-14.4.0-0.tar.bz2
  hash:
    md5: 7151ba809371a680ebf74b6b284a27d4
    sha256: 2d7e5f36b550ec41a43ae66a41d99fc5e0ea80f38015ed2454ec4dd182f203a1
  category: main
  optional: false
- name: libcudnn
  version: 9.17.0
  manager: conda
  platform: linux-64
  dependencies:
    cuda-version: 12.*
  url: http://127.0.0.1/conda/conda-forge/linux-64/libcudnn-9.17.0-0.tar.bz2
  hash:
    md5: fc77e16b4f4369947bc428b181653f55
    sha256: c9e650aa2ae3fb55dcfc654f33ef2e47d8988d666987fb768c67c99005ac624b
  category: main
  optional: false
- name: nccl
  version: 2.27.3
  manager: conda
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/conda/conda-forge/linux-64/nccl-2.27.3-0.tar.bz2
  hash:
    md5: 4acd7ac313e0c207ac1aadba88ebdcb3
    sha256: 8b97b80440eae2f4c755b2542e8961ff5ebaf836af431510cf68ebfdb7dad5e1
  category: main
  optional: false
- name: ninja
  version: 1.13.0
  manager: conda
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/conda/conda-forge/linux-64/ninja-1.13.0-0.tar.bz2
  hash:
    md5: a9331e6d40b2dc9776872de1a1459219
    sha256: b4dc1ea574d41852fc7824f30d77af06aae4239f44ac1e138645d182a5a67a86
  category: main
  optional: false
- name: numpy
  version: 2.2.0
  manager: conda
  platform: linux-64
  dependencies:
    python: '*'
  url: http://127.0.0.1/conda/conda-forge/linux-64/numpy-2.2.0-0.tar.bz2
  hash:
    md5: ae205a950c03995b681e13198488bd79
    sha256: 5f6a6d507de916cb32d885b84dd2fdc908c0f1dd14acafe9c6f6d8e27b667ccc
  category: main
  optional: false
- name: pip
  version: '25.0'
  manager: conda
  platform: linux-64
  dependencies:
    python: '*'
  url: http://127.0.0.1/conda/conda-forge/linux-64/pip-25.0-0.tar.bz2
  hash:
    md5: bbfea83e018d28f4409999f2836633c6
    sha256: 1f9f39bf01d2d846e94f00a1ac81206c4bdd5e31d41045fcfdbb3a8cd09a3a34
  category: main
  optional: false
- name: python
  version: 3.11.9
  manager: conda
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/conda/conda-forge/linux-64/python-3.11.9-0_cpython.tar.bz2
  hash:
    md5: e1ab7a755e8de5273ebf4224c6f5b2aa
    sha256: cdd37f5ebbbc15f14a7e7c2bd9ce54a27aa7446f338b2e08fcede06f3255ea36
  category: main
  optional: false
- name: python_abi
  version: '3.11'
  manager: conda
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/conda/conda-forge/linux-64/python_abi-3.11-8_cp311.tar.bz2
  hash:
    md5: d240cc7a387be4f568828a554a7207ba
    sha256: 4bce6d7a5a20022f306f90c368765c27dc77bc7b197bf26b54d4ceb58ad1beb8
  category: main
  optional: false
- name: pytorch
  version: 2.10.0
  manager: conda
  platform: linux-64
  dependencies:
    __cuda: '*'
    cuda-version: '>=12.9,<13'
    libcudnn: '>=9.10.2.21,<10'
    nccl: '*'
    numpy: '*'
    python: 3.11.*
  url: http://127.0.0.1/conda/conda-forge/linux-64/pytorch-2.10.0-cuda129_py311_300.tar.bz2
  hash:
    md5: 9ad89b2f657dddff771940511054a954
    sha256: efe338ff41780aa687606dde1aa1834e252762686726331ab3e9390dd1517771
  category: main
  optional: false
- name: setuptools
  version: 84.0.0
  manager: conda
  platform: linux-64
  dependencies:
    python: '*'
  url: http://127.0.0.1/conda/conda-forge/linux-64/setuptools-84.0.0-0.tar.bz2
  hash:
    md5: ff99ccd3bbd23fa01834b2b39842978d
    sha256: 25fd3c0bc78b4f881455f7a3a377e0eeb5c0a593fca4caee1a482d01a01327f6
  category: main
  optional: false
- name: sysroot_linux-64
  version: '2.28'
  manager: conda
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/conda/conda-forge/linux-64/sysroot_linux-64-2.28-0.tar.bz2
  hash:
    md5: dd4996e44f574a818a2348b91d53bb03
    sha256: 83e86f9d3305530750276bfc765d26b764b809aebc52802fa26f501f258227cd
  category: main
  optional: false
- name: six
  version: 1.16.0
  manager: pip
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/packages/py3/s/six/six-1.16.0-py3-none-any.whl
  hash:
    sha256: 07266a49c4898ed372a0e0f3839b505e9e412010d59acad843c6363b954cbd6e
  category: main
  optional: false
