"""Solve, install and prove a CUDA environment. The public interface is `gpuenv.api`; all else is private."""
