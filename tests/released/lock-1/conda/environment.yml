# Written by gpuenv. Checksum: bee08619f9f2
# For sm_86 on linux-64, with driver 525.60.13 or newer. conda-lock.yml has the exact files.
# On a machine without a GPU, set CONDA_OVERRIDE_CUDA=12.9 before `conda env create`.
name: gpuenv
channels:
- conda-forge
dependencies:
- cuda-nvcc=12.9.1
- cuda-version=12.9
- ffmpeg=7.0
- gxx_linux-64=14.4.0
- libcudnn=9.17.0
- nccl=2.27.3
- ninja=1.13.0
- numpy=2.2.0
- pip=25.0
- python=3.11.9
- pytorch=2.10.0=cuda129_py311_300
- setuptools=84.0.0
- sysroot_linux-64=2.28
- pip:
  - six==1.16.0
variables:
  TORCH_CUDA_ARCH_LIST: '8.6'
  CUDA_HOME: ''
