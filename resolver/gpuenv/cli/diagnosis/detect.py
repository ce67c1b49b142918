"""gpuenv detect"""

from collections import Counter

from gpuenv.cli.common.options import Json
from gpuenv.cli.common.output import print_json, print_rows
from gpuenv.errors import Exit


def command(as_json: Json = False) -> Exit:
    """Show this machine's driver and GPUs."""
    from gpuenv.host.detect import detect

    host = detect()
    if as_json:
        print_json(host.to_json())
    else:
        driver = f"{host.driver} (supports CUDA {host.driver.cuda}; from {host.source})" if host.driver else "none"
        gpus = Counter(
            f"{gpu.name}, {gpu.capability.sm if gpu.capability else 'capability unknown'}"
            + (f", {gpu.memory_mib} MiB" if gpu.memory_mib else "")
            for gpu in host.gpus
        )
        system = [
            host.platform,
            host.glibc and f"glibc {host.glibc}",
            host.wsl and "WSL",
            host.container and "container",
        ]
        rows = [("GPU", f"{count} x {gpu}" if count > 1 else gpu) for gpu, count in gpus.items()] or [("GPU", "none")]
        print_rows([("Driver", driver), *rows, ("System", ", ".join(part for part in system if part))])
        if host.detail:
            print(f"\n{host.detail}")
    return Exit.NO if host.status.is_fault else Exit.YES
