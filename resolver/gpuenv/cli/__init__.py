"""The command line. Each command parses, calls the library and prints; heavy imports wait until it runs."""

import io
import os
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from itertools import takewhile
from typing import Annotated, Literal

import typer

from gpuenv.cli.common.output import print_json
from gpuenv.cli.common.repeats import SingleValueCommand
from gpuenv.credentials import redact
from gpuenv.errors import Exit, GpuenvError

COMMANDS = {
    "detect": "diagnosis",
    "solve": "locks",
    "revive": "locks",
    "add": "locks",
    "remove": "locks",
    "install": "environments",
    "verify": "environments",
    "run": "environments",
    "kernel": "environments",
    "check": "locks",
    "list": "listing",
    "why": "listing",
    "export": "locks",
    "doctor": "diagnosis",
    "explain": "diagnosis",
    "inspect": "diagnosis",
    "cache": "environments",
}
"""Each command, in the order of the help, with the folder that holds its file."""
_COMPLETE = "_GPUENV_COMPLETE"
"""The variable through which a shell asks for completions."""


def _app(names: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback(invoke_without_command=True)(_root)
    for name in names:
        settings = {"allow_interspersed_args": name != "run"}
        command = import_module(f"gpuenv.cli.{COMMANDS[name]}.{name}").command
        app.command(name, cls=SingleValueCommand, context_settings=settings)(command)
    return app


def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print gpuenv's version.")] = False,
    completion: Annotated[
        Literal["bash", "zsh", "fish"] | None,
        typer.Option(metavar="bash|zsh|fish", help="Print the script that makes the Tab key work in this shell."),
    ] = None,
) -> None:
    """Solve, install and prove a CUDA environment that runs on your GPU and driver.

    Start with: gpuenv solve --verify
    """
    if version:
        from importlib.metadata import version as installed

        print(f"gpuenv {installed('gpuenv')}")
        raise typer.Exit
    if completion:
        from typer._completion_shared import get_completion_script

        print(get_completion_script(prog_name="gpuenv", complete_var=_COMPLETE, shell=completion))
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help(), file=sys.stderr)
        raise typer.Exit(Exit.BAD_INPUT)


def execute(arguments: Sequence[str]) -> int:
    """Run a command and return its exit code. Every failure ends here, as a message and never a traceback."""
    named = [name for name in arguments[:1] if name in COMMANDS]
    if named == ["solve"]:
        from gpuenv.cli.locks.solve import with_optional_values

        arguments = with_optional_values(arguments)
    try:
        command = typer.main.get_command(_app(named or COMMANDS))
        return int(command.main(list(arguments), "gpuenv", standalone_mode=False) or 0)
    except GpuenvError as error:
        message, code = str(error), error.exit_code
    except typer.Abort:
        return 130
    except typer.TyperException as error:
        words = error.format_message()
        message, code = f"{words}\nSee `{' '.join(['gpuenv', *named])} --help`.", Exit.BAD_INPUT
    except OSError as error:
        message, code = f"{error.filename}: {error.strerror}" if error.filename else str(error), Exit.EXTERNAL
    message = redact(message)
    print(f"error: {message}", file=sys.stderr)
    if "--json" in takewhile("--".__ne__, arguments) and arguments[0] != "run":
        print_json({"error": message, "exit_code": int(code)})
    return int(code)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A path or a GPU's name may hold characters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    if _COMPLETE in os.environ:
        from typer._completion_classes import completion_init

        completion_init()
    sys.exit(execute(sys.argv[1:]))
