"""Which environment variables a package's build code may see.

A secret can have any name, and so can a package's build switch. So a variable is passed on only when its name is one
that build tools read, or when its value is of a kind that holds no secret.
"""

import os
import re
from typing import Dict, Mapping

EXTRA = "GPUENV_BUILD_VARIABLES"
"""The variable in which the user names further variables for builds, separated by commas or spaces."""

_TOOL_NAME = re.compile(
    r"""
    HOME | USER | LOGNAME | SHELL | TERM | TZ | LANG | LANGUAGE | LC_[A-Z]+ | SOURCE_DATE_EPOCH
    | \w*PATH | \w*FLAGS(_USED)? | \w+_(HOME|ROOT|DIR|PREFIX|ARCHS?|ARCHITECTURES|ARCH_LIST|FOR_BUILD)
    | (CUDA|MPI|OMPI_|MPICH_)?(CC|CXX|FC) | CPP | F77 | F90 | F95 | CUDAHOSTCXX | CUDAARCHS
    | AR | AS | LD | LDSHARED | LIBS | NM | RANLIB | STRIP | HOST | BUILD | (build|host)_alias | _?PYTHON[A-Z_]*
    | (LD|CMAKE|MESON|NVCC|CUDA|GCC|CCACHE|CONDA_BUILD|CONDA_TOOLCHAIN|_CONDA_PYTHON|SETUPTOOLS|CRAY|PE)_\w+
    | RUSTUP_TOOLCHAIN | CARGO_BUILD_\w+ | (?i:(https?|all|no)_proxy)
    """,
    re.VERBOSE,
)
# These outrank the rest: a name may say that it holds a secret, or that it leads to the file or agent that has one.
_SECRET_NAME = re.compile(
    r"""
    TOKEN(?!IZER) | SECRET | PASSW | PASSPHRASE | CREDENTIAL | PRIVATE | COOKIE | LICEN[CS]E_?KEY | API_?KEY
    | NETRC | ASKPASS | PGPASS | KUBECONFIG | GNUPG | KRB5 | X509
    | (^|_)(KEYS?|PASS|PWD?|PAT|PIN|OTP|JWT|AUTH|CREDS?|SESSION|SSH|GPG)(_|$)
    """,
    re.VERBOSE | re.IGNORECASE,
)
# A login, with or without a scheme as proxies are written, or a URL whose path or query could hold a token.
_URL_THAT_MAY_HOLD_A_SECRET = re.compile(r"^[^/\s]+:[^/\s]*@|://[^/\s]*@|://[^/\s]+/\S")
# A count, a version or a list of GPU architectures.
_NUMBER = r"\d{1,3}(\.\d{1,3})*[af]?(\+PTX)?"
_SWITCH = re.compile(
    rf"""
    ({_NUMBER}([;,\ ]{_NUMBER})*)?
    | on | off | yes | no | y | n | true | false | auto | all | none | native | release | debug
    | cpu | gpu | cuda | nccl | mpi | gloo | (py)?torch | jax | tensorflow
    """,
    re.VERBOSE | re.IGNORECASE,
)


def variables_for_builds(variables: Mapping[str, str]) -> Dict[str, str]:
    """Return those of the variables that code from a package's authors may be started with."""
    named = re.split(r"[,\s]+", variables.get(EXTRA, ""))
    return {name: value for name, value in variables.items() if name in named or _is_harmless(name, value)}


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def _is_harmless(name: str, value: str) -> bool:
    if is_secret_name(name) or _URL_THAT_MAY_HOLD_A_SECRET.search(value):
        return False
    return bool(_TOOL_NAME.fullmatch(name) or _SWITCH.fullmatch(value)) or _names_files(value)


def _names_files(value: str) -> bool:
    """Return whether the value is a path on this machine, or a list of them, as a cluster's modules set."""
    paths = [path for path in value.split(os.pathsep) if path]
    return all(map(os.path.isabs, paths)) and any(map(os.path.exists, paths))
