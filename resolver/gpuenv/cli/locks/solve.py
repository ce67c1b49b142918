"""gpuenv solve"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Context, Option

from gpuenv.cli.common import completions
from gpuenv.cli.common.options import (
    PACKAGE_NAME,
    BuildFrom,
    Builds,
    CompileOnly,
    Drivers,
    DropTargets,
    ForwardCompat,
    Glibc,
    Gpus,
    Groups,
    Hosts,
    Json,
    Locked,
    NoGpuCheck,
    Nvcc,
    Offline,
    Platform,
    ProjectSources,
    Python,
    Verbose,
    Wsl,
)
from gpuenv.cli.common.output import line_progress, print_json, transient_progress, warn
from gpuenv.cli.environments import install as install_command
from gpuenv.cli.environments import verify as verify_command
from gpuenv.errors import Exit, InputError
from gpuenv.install.environment import DEFAULT_PREFIX, prefix_flag
from gpuenv.model.names import EVERYTHING
from gpuenv.tables import settings
from gpuenv.workspace.finding import nearest_folder

if TYPE_CHECKING:
    from gpuenv.resolve.context import SolverName


def with_optional_values(arguments: Sequence[str]) -> list[str]:
    """Give a bare `--torch-index` or `--upgrade` its default, since typer has no options with optional values."""
    words = list(arguments)
    for index, (word, following) in enumerate(zip(arguments, [*arguments[1:], ""], strict=True)):
        if word == "--torch-index" and "://" not in following:
            words[index] += f"={settings('torch')['index']}"
        elif word == "--upgrade" and not PACKAGE_NAME.fullmatch(following):
            words[index] += f"={EVERYTHING}"
    return words


def command(
    context: Context,
    specs: Annotated[
        list[str] | None,
        Argument(
            metavar="[SPEC]...",
            help="pip requirements, 'pytorch=2.1' or 'conda:NAME'. Default: the lock's request, or torch.",
        ),
    ] = None,
    gpus: Gpus = None,
    drivers: Drivers = None,
    wsl: Wsl = False,
    hosts: Hosts = None,
    paths: Annotated[
        list[Path] | None, Option("--from", metavar="PATH", help="A project's folder, or one of its files. Repeatable.")
    ] = None,
    groups: Groups = None,
    relax: Annotated[bool, Option("--relax", help="Make the least change to the pins that runs.")] = False,
    project_sources: ProjectSources = False,
    exclude_newer: Annotated[
        str | None, Option(metavar="DATE", help="Take what is not pinned from this day or earlier.")
    ] = None,
    upgrade: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME]...",
            autocompletion=completions.locked_packages,
            help="Do not keep the locked versions of these, or of anything.",
        ),
    ] = None,
    python: Python = None,
    cuda: Annotated[
        str | None, Option(metavar="VERSION", help="Use a build for this CUDA, such as 12 or 12.4.")
    ] = None,
    nvcc: Nvcc = None,
    platform: Platform = None,
    drop_targets: DropTargets = None,
    glibc: Glibc = None,
    source: Annotated[
        str | None,
        Option(
            metavar="auto|conda|pip",
            autocompletion=completions.one_of("auto", "conda", "pip"),
            help="Where torch comes from.",
        ),
    ] = None,
    solver: Annotated[
        str,
        Option(
            metavar="rattler|libmamba",
            autocompletion=completions.one_of("rattler", "libmamba"),
            help="The conda solver.",
        ),
    ] = "rattler",
    build: Builds = None,
    build_from: BuildFrom = None,
    channels: Annotated[
        list[str] | None,
        Option("--channel", metavar="NAME|URL", help="Also use this conda channel. Repeatable."),
    ] = None,
    torch_index: Annotated[str | None, Option(metavar="[URL]", help="Also use PyTorch's cuXYZ wheels.")] = None,
    allow_ptx_jit: Annotated[bool, Option("--allow-ptx-jit", help="Accept a build with only PTX for the GPU.")] = False,
    strict_driver: Annotated[
        bool, Option("--strict-driver", help="Do not rely on minor-version compatibility.")
    ] = False,
    no_torch: Annotated[bool, Option("--no-torch", help="Do not add torch when no framework is named.")] = False,
    no_gpu_check: NoGpuCheck = None,
    forward_compat: ForwardCompat = False,
    folder: Annotated[
        Path | None,
        Option("-o", "--output", metavar="DIR", help="Where to write the files. Default: here, or the nearest lock's."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print what would change, and write nothing.")] = False,
    locked: Locked = False,
    then_install: Annotated[bool, Option("--install", help="Go on to install.")] = False,
    then_verify: Annotated[bool, Option("--verify", help="Go on to install and verify.")] = False,
    compile_only: CompileOnly = False,
    offline: Offline = False,
    force: Annotated[
        bool, Option("--force", help="Replace files that gpuenv did not write, or that were edited.")
    ] = False,
    drop_edits: Annotated[
        bool, Option("--drop-edits", help="Do not take edits of environment.yml into the request.")
    ] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> Exit:
    """Pick a stack that runs on the GPU, and write environment.yml and conda-lock.yml.

    Beside a lock, a flag changes what it names and the rest stays. SPECs or --from state a new request.
    """
    from gpuenv.cli.solving.upgrade import Upgrade, read_upgrade
    from gpuenv.files import LOCK_NAME
    from gpuenv.model.brief import Brief
    from gpuenv.project.specs.parsing import parse_request
    from gpuenv.project.specs.settings import MachineFlags
    from gpuenv.workspace.inputs import CommandLine, gather

    if compile_only and not then_verify:
        raise InputError("--compile-only goes with --verify.")
    if build_from and not (then_install or then_verify):
        raise InputError("--build-from goes with --install or --verify, or with `gpuenv install`: it is not locked.")
    if dry_run and (then_install or then_verify or locked):
        raise InputError("--dry-run does not go with --install, --verify or --locked.")
    if locked and (upgrade or force or drop_edits):
        raise InputError("--locked never changes the lock, so it does not go with --upgrade, --force or --drop-edits.")
    sources = install_command.local_sources(build_from)
    words = context.meta["words"]
    # A new request stays in the current folder, where it cannot replace that of a lock further up.
    folder = folder or (Path() if paths or (specs and not upgrade) else nearest_folder())
    upgrading = (
        Upgrade(upgrade or (), specs or (), new_request=True)
        if paths
        else read_upgrade(words, upgrade or (), specs or (), folder / LOCK_NAME)
    )
    given = parse_request(
        upgrading.specs,
        build=[*(build or ()), *sources],
        python=python,
        cuda=cuda,
        nvcc=nvcc,
        source="auto" if source is None else source,
        channels=channels or (),
        torch_index=torch_index,
        allow_ptx_jit=allow_ptx_jit,
        strict_driver=strict_driver,
        no_torch=no_torch,
        no_gpu_check=no_gpu_check or (),
        forward_compat=forward_compat,
        exclude_newer=exclude_newer,
        groups=groups or (),
        partial=True,
    )
    asked = CommandLine(
        brief=Brief(paths=tuple(paths or ()), given=given, relax=relax, project_sources=project_sources),
        new_request=upgrading.new_request,
        any_source=source == "auto",
        machines=MachineFlags(
            gpus=gpus or (), drivers=drivers or (), hosts=hosts or (), platforms=platform or (), glibc=glibc, wsl=wsl
        ),
        folder=folder,
        force=force,
        drop_edits=drop_edits,
        drop_targets=drop_targets or (),
        words=words,
    )
    if locked:
        from gpuenv.workspace.currency import require_current

        lock, result = require_current(asked), dict[str, object](up_to_date=True)
        if not as_json:
            print(f"{folder / LOCK_NAME} is up to date.")
    else:
        from gpuenv.cli.solving.refusal import Extras, show_refusal
        from gpuenv.cli.solving.result import write_and_report
        from gpuenv.resolve.refusals.refusal import Refusal

        inputs = gather(asked)
        for text in inputs.notes:
            warn(text)
        try:
            with transient_progress(verbose) as progress:
                solution = inputs.solve(
                    solver=cast("SolverName", solver), offline=offline, upgrade=upgrading.names, progress=progress
                )
        except Refusal as refusal:
            always = ["--solver", solver] * (solver != "rattler") + ["--offline"] * offline + ["--force"] * force
            always += [f"--upgrade={name}".removesuffix(f"={EVERYTHING}") for name in upgrading.names]
            # An offer states the whole request, in which the edits may be changed or left out.
            always += ["--drop-edits"] * (drop_edits or inputs.has_edits) + ["--dry-run"] * dry_run
            here = ["--install"] * then_install + ["--verify"] * then_verify + ["--compile-only"] * compile_only
            show_refusal(refusal, Extras(folder, always + ["--json"] * as_json, here, sources), as_json)
            return Exit.NO
        lock = solution.lock
        result = write_and_report(solution, inputs, folder, dry_run=dry_run, as_json=as_json, verbose=verbose)

    code = Exit.YES
    if then_install or then_verify:
        from gpuenv.host.fleet import fleet_of, is_none
        from gpuenv.install.installer import install

        # Flags that name one kind of machine also say which part to install.
        wants_cpu = any(map(is_none, gpus or ()))
        cpu = fleet_of(lock.cpu_targets) if wants_cpu and not asked.machines.names_gpus else None
        part = lock.parts[0] if asked.machines.names_gpus and not (wants_cpu or hosts or platform) else lock
        done = install(
            part,
            folder / DEFAULT_PREFIX,
            fleet=cpu,
            build_from=sources,
            offline=offline,
            progress=line_progress(verbose),
        )
        result["prefix"] = str(done.prefix)
        (install_command.print_notes if as_json else install_command.print_installation)(done)
    if then_verify:
        from gpuenv.verify.verifier import verify

        with transient_progress(verbose) as progress:
            report = verify(done.prefix, fleet=cpu, compile_only=compile_only, progress=progress)
        result |= verify_command.report_json(report)
        code = report.exit_code
    if as_json:
        print_json(result)
    elif then_verify:
        print(f"\n{report.describe()}")
    elif then_install:
        print(f"Next: gpuenv verify{prefix_flag(done.prefix)}")
    elif not (dry_run or locked):
        install_command.print_as_next_step(folder)
    return code
