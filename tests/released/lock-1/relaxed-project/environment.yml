# Written by gpuenv. Checksum: 84d31704ea94
# For sm_86 on linux-64, with driver 455 or newer. conda-lock.yml has the exact files.
name: gpuenv
channels:
- conda-forge
dependencies:
- gxx_linux-64=11.4.0
- ninja=1.13.0
- pip=25.0
- python=3.11.9
- setuptools=69.5.1
- sysroot_linux-64=2.28
- pip:
  - numpy==1.26.4
  - nvidia-cudnn-cu11==8.5.0.96
  - pillow==6.2.2
  - pyyaml==1.0
  - torch==2.0.1
  - torchvision==0.15.2
  - trainer==1.0
variables:
  TORCH_CUDA_ARCH_LIST: '8.6'
