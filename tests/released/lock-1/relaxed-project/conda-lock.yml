# Written by gpuenv. Checksum: 6bccd126db22
# Install with `gpuenv install`. micromamba can install the packages too.
version: 1
metadata:
  content_hash:
    linux-64: 70ca63654dac2fecded73e36d4b41716d9d2a38b6ec576182b7279e934662230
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
    gpuenv_request: '{"specs": ["torch==2.0.1", "trainer", "torchvision", "pyyaml", "pillow<11"], "build": [], "python": "3.11", "cuda": null, "source": "auto", "channels": [], "torch_index": null, "allow_ptx_jit": false, "strict_driver": false}'
    gpuenv_targets: '[{"name": "GeForce RTX 3080", "capability": "8.6", "driver": "550.120", "wsl": false, "platform": "linux-64", "glibc": "2.28"}]'
    gpuenv_builds: '[{"framework": "torch", "version": "2.0.1", "source": "pypi", "platform": "linux-64", "cuda": "11.7", "cudnn": "8.5.0.96", "code": ["sm_37", "sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86"], "evidence": "measured"}]'
    gpuenv_needs: '{"driver": "455", "cuda": "11.7", "glibc": "2.5"}'
    gpuenv_source_builds: '[]'
    gpuenv_environment: '{"nvcc": null, "chosen": ["gxx_linux-64", "ninja", "pip", "python", "setuptools", "sysroot_linux-64"], "no_deps": [], "download_size": 2314}'
    gpuenv_project: '{"from": ["."], "given": {"specs": [], "build": [], "python": "3.11", "cuda": null, "source": "auto", "channels": [], "torch_index": null, "allow_ptx_jit": false, "strict_driver": false}, "folders": [], "relax": true, "project_sources": false, "files": {"requirements.txt": "d91820f56786", "requirements/base.txt": "a72fd0039268", "requirements/constraints.txt": "328004ab3635"}}'
package:
- name: gxx_linux-64
  version: 11.4.0
  manager: conda
  platform: linux-64
  dependencies:
    sysroot_linux-64: '*'
  url: http://127.0.0.1/conda/conda-forge/linux-64/gxx_linux-64-11.4.0-0.tar.bz2
  hash:
    md5: 8d955ef38a58904afc06107ebce28284
    sha256: c74c13f6b98e9581066deec2e4b857effa2006379a10db2f5899826cc0cd4b86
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
  version: 69.5.1
  manager: conda
  platform: linux-64
  dependencies:
    python: '*'
  url: http://127.0.0.1/conda/conda-forge/linux-64/setuptools-69.5.1-0.tar.bz2
  hash:
    md5: f1fb9609d5d22df3292bd46052738645
    sha256: eef66cabd1331295d4faa8512d3875855ff1e30fed77353c54f9d4b3dbbe7fff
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
- name: nvidia-cudnn-cu11
  version: 8.5.0.96
  manager: pip
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/packages/py3/n/nvidia-cudnn-cu11/nvidia_cudnn_cu11-8.5.0.96-py3-none-manylinux1_x86_64.whl
  hash:
    sha256: 5d46d7a40ef4cac72f5aa81096b7b925e7a051817b8bd9ac96ab3cc4b3c5fa66
  category: main
  optional: false
- name: pillow
  version: 6.2.2
  manager: pip
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/packages/py3/p/pillow/pillow-6.2.2-py3-none-any.whl
  hash:
    sha256: 6599da54a2a2ae05d73a0be471a33883bf2a3e669e125bfebb8841297d78f36e
  category: main
  optional: false
- name: pyyaml
  version: '1.0'
  manager: pip
  platform: linux-64
  dependencies: {}
  url: http://127.0.0.1/packages/py3/p/pyyaml/pyyaml-1.0-py3-none-any.whl
  hash:
    sha256: b45b5cc53ee143df546c141869b5fab37e8f207a0642ee6d428e4b8f27902f5c
  category: main
  optional: false
- name: torch
  version: 2.0.1
  manager: pip
  platform: linux-64
  dependencies:
    nvidia-cudnn-cu11: '*'
  url: http://127.0.0.1/packages/cp311/t/torch/torch-2.0.1-cp311-cp311-manylinux1_x86_64.whl
  hash:
    sha256: 370266569a2f5c3c1e94a4c4f2dbc44cf2ebd6a65d0a2abe5dc33697545da7ea
  category: main
  optional: false
- name: torchvision
  version: 0.15.2
  manager: pip
  platform: linux-64
  dependencies:
    pillow: '*'
    torch: '*'
  url: http://127.0.0.1/packages/py3/t/torchvision/torchvision-0.15.2-py3-none-any.whl
  hash:
    sha256: 063db92f45104cdcc6dba7533da83745f1f0f77311a15699a0534dbb67b6df96
  category: main
  optional: false
- name: trainer
  version: '1.0'
  manager: pip
  platform: linux-64
  dependencies:
    numpy: '*'
    torch: '*'
  url: http://127.0.0.1/packages/py3/t/trainer/trainer-1.0-py3-none-any.whl
  hash:
    sha256: 77ee25c9e82e3cb4f3c3a237d44dfd0812336d1c7245def5b8b9069dbc7af4d9
  category: main
  optional: false
