# Written by gpuenv. Checksum: c3b76d3f1799
# Install with `gpuenv install`. micromamba can install the packages too.
version: 1
metadata:
  content_hash:
    linux-64: abf75c0a0603ff77c9157355bdb477f79381c4f83aa345902328ff1492582e84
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
    gpuenv_request: '{"specs": ["tensorflow"], "build": [], "python": "3.11", "cuda": null, "source": "auto", "channels": [], "torch_index": null, "allow_ptx_jit": false, "strict_driver": false}'
    gpuenv_targets: '[{"name": "GeForce RTX 3080", "capability": "8.6", "driver": "550.120", "wsl": false, "platform": "linux-64", "glibc": "2.28"}]'
    gpuenv_builds: '[{"framework": "tensorflow", "version": "2.22.0", "source": "pypi", "platform": "linux-64", "cuda": "12.9", "cudnn": "9.29.0", "code": ["sm_60", "sm_70", "sm_80", "sm_89", "sm_90", "compute_90"], "evidence": "measured"}]'
    gpuenv_needs: '{"driver": "525.60.13", "cuda": "12.9", "glibc": "2.5"}'
    gpuenv_source_builds: '[]'
    gpuenv_environment: '{"nvcc": "12.9", "chosen": ["cuda-nvcc", "cuda-version", "gxx_linux-64", "ninja", "pip", "python", "setuptools", "sysroot_linux-64"], "no_deps": [], "download_size": 2993}'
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
- name: nvidia-cuda-nvcc-cu12
  version: 12.9.1
  manager: pip
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/packages/py3/n/nvidia-cuda-nvcc-cu12/nvidia_cuda_nvcc_cu12-12.9.1-py3-none-any.whl
  hash:
    sha256: d9cfb52527bff9548cd3663f0848a70e6ac2d0c40780159ef6d7f46df0b38c15
  category: main
  optional: false
- name: nvidia-cuda-nvrtc-cu12
  version: 12.9.1
  manager: pip
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/packages/py3/n/nvidia-cuda-nvrtc-cu12/nvidia_cuda_nvrtc_cu12-12.9.1-py3-none-any.whl
  hash:
    sha256: 420ff8b1ff5237202a2a153faf7197cf3c9326eace7bc4a3c99fd31305d799e7
  category: main
  optional: false
- name: nvidia-cuda-runtime-cu12
  version: 12.9.1
  manager: pip
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/packages/py3/n/nvidia-cuda-runtime-cu12/nvidia_cuda_runtime_cu12-12.9.1-py3-none-any.whl
  hash:
    sha256: 57b20a2dd9771368828a505df1feca7a9098b0f54366f8ed402621df4594b8fc
  category: main
  optional: false
- name: nvidia-cudnn-cu12
  version: 9.29.0
  manager: pip
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/packages/py3/n/nvidia-cudnn-cu12/nvidia_cudnn_cu12-9.29.0-py3-none-any.whl
  hash:
    sha256: 1889ddeba0da6ef7ecde32174d764a41852dbb876e7806ec48c5af883f67f51f
  category: main
  optional: false
- name: tensorflow
  version: 2.22.0
  manager: pip
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/packages/cp311/t/tensorflow/tensorflow-2.22.0-cp311-cp311-manylinux1_x86_64.whl
  hash:
    sha256: f6d838e268d36a71a04ee6cff18bdc7ef8ea1754fe50da5fe871761b20c64608
  category: main
  optional: false
