# Written by gpuenv. Checksum: 5d491c7c5d7a
# For sm_86 on linux-64, with driver 525.60.13 or newer. conda-lock.yml has the exact files.
# This file cannot build torch-scatter 2.1.2. In the environment made from it, this finishes the job:
#   gpuenv install --builds-only -p "$CONDA_PREFIX"
name: gpuenv
channels:
- conda-forge
dependencies:
- cuda-nvcc=12.8.1
- cuda-version=12.8
- gxx_linux-64=12.4.0
- ninja=1.13.0
- pip=25.0
- python=3.11.9
- setuptools=84.0.0
- sysroot_linux-64=2.28
- wheel=1.0
- pip:
  - numpy==2.2.0
  - nvidia-cudnn-cu12==9.10.2.21
  - torch==2.10.0
variables:
  TORCH_CUDA_ARCH_LIST: '8.6'
  CUDA_HOME: ''
