# Written by gpuenv. Checksum: 6629ff3eedcb
# Install with `gpuenv install`. micromamba can install the packages too.
version: 1
metadata:
  content_hash:
    linux-64: 9616ce232f0e49d5c5208b54d19a7da85916665a519fb7fbd840361029d21fc3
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
    gpuenv_request: '{"specs": ["torch==2.10.0", "torchvision", "numpy<2"], "build": [], "python": "3.11", "cuda": null, "source": "auto", "channels": [], "torch_index": null, "allow_ptx_jit": false, "strict_driver": false}'
    gpuenv_targets: '[{"name": "GeForce RTX 3080", "capability": "8.6", "driver": "550.120", "wsl": false, "platform": "linux-64", "glibc": "2.28"}]'
    gpuenv_builds: '[{"framework": "torch", "version": "2.10.0", "source": "pypi", "platform": "linux-64", "cuda": "12.8", "cudnn": "9.10.2.21", "code": ["sm_70", "sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"], "evidence": "measured"}]'
    gpuenv_needs: '{"driver": "525.60.13", "cuda": "12.8", "glibc": "2.28"}'
    gpuenv_source_builds: '[]'
    gpuenv_environment: '{"nvcc": "12.8", "chosen": ["cuda-nvcc", "cuda-version", "gxx_linux-64", "ninja", "pip", "python", "setuptools", "sysroot_linux-64"], "no_deps": [], "download_size": 2989}'
    gpuenv_project: '{"from": ["."], "given": {"specs": [], "build": [], "python": "3.11", "cuda": null, "source": "auto", "channels": [], "torch_index": null, "allow_ptx_jit": false, "strict_driver": false}, "folders": [], "relax": false, "project_sources": false, "files": {"requirements.txt": "17cc8788ccdd"}}'
package:
- name: cuda-nvcc
  version: 12.8.1
  manager: conda
  platform: linux-64
  dependencies:
    cuda-version: 12.8.*
  url: http://127.0.0.1/conda/conda-forge/linux-64/cuda-nvcc-12.8.1-0.tar.bz2
  hash:
    md5: 5fa3463b735a5a710ad10cfceccd2e71
    sha256: 6683d9bbe4b7a33fe4c1d8f2722bc59f93f69c3379680a640bbacab5a7b7af4a
  category: main
  optional: false
- name: cuda-version
  version: '12.8'
  manager: conda
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/conda/conda-forge/linux-64/cuda-version-12.8-0.tar.bz2
  hash:
    md5: af63575f6104d44002dfa9f626f4a4eb
    sha256: 0a8112cc95deddbb801ba06aa2207bd3a3bc6aa87c58bb473d7f83e38f6baf92
  category: main
  optional: false
- name: gxx_linux-64
  version: 12.4.0
  manager: conda
  platform: linux-64
  dependencies:
    sysroot_linux-64: '*'
  url: http://127.0.0.1/conda/conda-forge/linux-64/gxx_linux-64-12.4.0-0.tar.bz2
  hash:
    md5: caaa5606d883d58906c3ed242ea4bcab
    sha256: 7887dff458612866427dc63432e77613b20b208ce2cb5004838c22e3e2e4f9e2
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
- name: numpy
  version: 1.26.4
  manager: pip
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/packages/py3/n/numpy/numpy-1.26.4-py3-none-any.whl
  hash:
    sha256: 17bc2c03298ca560031a6dd2943c51e5c18f8d52a45ac1e222113382cef9f57e
  category: main
  optional: false
- name: nvidia-cudnn-cu12
  version: 9.10.2.21
  manager: pip
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/packages/py3/n/nvidia-cudnn-cu12/nvidia_cudnn_cu12-9.10.2.21-py3-none-manylinux1_x86_64.whl
  hash:
    sha256: 68e1ca48cce699539f9e821a7afa5340e1c5d1acfa2585aa0bfc4382a448b952
  category: main
  optional: false
- name: pillow
  version: 11.0.0
  manager: pip
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/packages/py3/p/pillow/pillow-11.0.0-py3-none-any.whl
  hash:
    sha256: 4d142d651d8966fcf7ba6dda8aaac2a8fe42f30cc7b1252e479c7aa541d6ff93
  category: main
  optional: false
- name: torch
  version: 2.10.0
  manager: pip
  platform: linux-64
  dependencies:
    nvidia-cudnn-cu12: '*'
  url: http://127.0.0.1/packages/cp311/t/torch/torch-2.10.0-cp311-cp311-manylinux_2_28_x86_64.whl
  hash:
    sha256: 0d8f337d14e5ecf5fa53b0e2015fd2f67dd7754e468177b773ac12200c6b68be
  category: main
  optional: false
- name: torchvision
  version: 0.25.0
  manager: pip
  platform: linux-64
  dependencies:
    pillow: '*'
    torch: '*'
  url: http://127.0.0.1/packages/py3/t/torchvision/torchvision-0.25.0-py3-none-any.whl
  hash:
    sha256: 1b44438f377ca6b09e801adbcf7c0d4a2e6fd75a3df93eeda093e80db17c1fcf
  category: main
  optional: false
