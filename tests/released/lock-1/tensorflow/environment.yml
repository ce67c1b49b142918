# Written by gpuenv. Checksum: d7a20dc72dbc
# For sm_86 on linux-64, with driver 525.60.13 or newer. conda-lock.yml has the exact files.
# This file cannot show tensorflow where its CUDA libraries and ptxas are. Afterwards, run:
#   gpuenv install --builds-only -p "$CONDA_PREFIX"
name: gpuenv
channels:
- conda-forge
dependencies:
- cuda-nvcc=12.9.1
- cuda-version=12.9
- gxx_linux-64=14.4.0
- ninja=1.13.0
- pip=25.0
- python=3.11.9
- setuptools=84.0.0
- sysroot_linux-64=2.28
- pip:
  - nvidia-cuda-nvcc-cu12==12.9.1
  - nvidia-cuda-nvrtc-cu12==12.9.1
  - nvidia-cuda-runtime-cu12==12.9.1
  - nvidia-cudnn-cu12==9.29.0
  - tensorflow==2.22.0
variables:
  CUDA_HOME: ''
