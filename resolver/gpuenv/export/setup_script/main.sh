# shellcheck shell=bash disable=SC2034,SC2154
# The steps, in order.

usage() {
    cat <<END
Usage: ${0##*/} [OPTION]...
Check this machine, install the locked environment without root, and verify it.

  -p, --prefix PREFIX     Where it goes. Default: .gpuenv/env beside this script.
  --check                 Only check this machine's GPU, driver and glibc against the lock.
  --verify                Only verify the environment that is installed.
  --compile-only          Verify all that needs no GPU, and exit 0 if it passes.
  --ignore-gpu            Install for the lock's GPUs, whatever this machine has. Implies --compile-only.
  --gpu none              Take the lock's part for machines without a GPU, whatever this machine has.
  --build-from NAME=PATH  Build an add-on from this checkout or archive. Repeatable.
  --force                 Build afresh, without what was added by hand, and move aside a PREFIX of other origin.
  --frozen                Install this script's packages even if conda-lock.yml beside it has others.
  --no-folders            For an image's layers: leave out the packages that are built from folders.
  --only-folders          For the next layer: add those packages to the environment, where it is.
  --bundle FILE           For a script that was taken out of a bundle: where that is, if not beside it.

Mirrors: CONDA_CHANNEL_ALIAS or .condarc; PIP_INDEX_URL, UV_DEFAULT_INDEX, pip's configuration or uv.toml.
Exit codes: 0 verified; 1 the lock cannot run here, or a check failed; 2 bad usage;
3 installed, but there is no GPU to verify on; 4 the network, disk or another tool failed.
END
}

say() {
    printf '%s\n' "$1" >&2
}

fail() {
    say "error: $2"
    exit "$1"
}

need() {
    local program
    for program; do
        type -P "$program" >/dev/null || fail 4 "This script needs $program, which is not on PATH."
    done
}

digest() {
    local sum
    sum=$(printf %s "$1" | sha256sum)
    printf %s "${sum:0:12}"
}

# Sets the variable named $1 to path $2, as seen from the current folder.
absolute() {
    [[ $2 == /* ]] && printf -v "$1" %s "$2" || printf -v "$1" %s "$PWD/$2"
}

read_options() {
    local name path named=''
    while (($#)); do
        [[ $1 != --*=* ]] || set -- "${1%%=*}" "${1#*=}" "${@:2}"
        [[ $2 || ! $1 =~ ^(-p|--prefix|--build-from|--gpu|--bundle)$ ]] || fail 2 "$1 needs a value."
        case $1 in
        -p | --prefix)
            [[ ${named:=$2} == "$2" ]] || fail 2 "--prefix takes one value."
            absolute prefix "$2" && again="$again -p $(printf %q "$2")" && shift
            ;;
        --check | --verify) [[ ${only:=$1} == "$1" ]] || fail 2 "Give --check or --verify, not both." ;;
        --compile-only) compile_only=1 ;;
        --ignore-gpu) ignore_gpu=1 compile_only=1 ;;
        --no-folders | --only-folders) layer=$1 ;;
        --gpu)
            [[ $2 == none ]] || fail 2 "Here --gpu takes only none. To install for the lock's GPUs, pass --ignore-gpu."
            no_gpu=1 && shift
            ;;
        --force) force=1 ;;
        --frozen) frozen=1 ;;
        --bundle)
            [[ $bundle_folder ]] || fail 2 "This script is not a bundle's. Take that one out with: tar -xf FILE setup.sh"
            absolute bundle "$2" && shift
            ;;
        --build-from)
            name=${2%%=*} && name=${name//[_.]/-} && name=${name,,} && absolute path "${2#*=}"
            [[ $2 == ?*=?* && -e $path ]] || fail 2 "--build-from takes NAME=PATH with an existing folder or archive."
            [[ " ${source_names[*]} " == *" $name "* ]] ||
                fail 2 "--build-from names $name, which the lock does not build from source."
            [[ ${build_from[$name]:-$path} == "$path" ]] || fail 2 "--build-from names $name twice."
            build_from[$name]=$path
            shift
            ;;
        -h | --help) usage && exit ;;
        *) fail 2 "There is no option $1. See ${0##*/} --help." ;;
        esac
        shift
    done
}

# Runs step $2 of the embedded scripts under the Python of slot $1. They report their own failures.
inside() (
    cd "$scratch" || exit 4
    unset PYTHONHOME
    PYTHONIOENCODING=utf-8:surrogateescape exec "$1/bin/python" -s -c \
        "import sys; sys.path.insert(0, '.'); from gpuenv_runtime.setup.script.main import main; main()" \
        "${@:2}" "${left_out[@]/#/--leave-out=}" </dev/null 8<&- 9>&-
)

# Prints the ids of the children of process $1.
children_of() {
    local path line fields
    for path in /proc/[0-9]*/stat; do
        read -r line <"$path" || continue
        read -ra fields <<<"${line##*) }"
        [[ ${fields[1]} != "$1" ]] || echo "${line%% *}"
    done 2>/dev/null
}

# Kills all that descends from process $1. Each is stopped first, so that it can start no more.
# shellcheck disable=SC2317,SC2329  # A trap calls it.
kill_descendants() {
    local child
    for child in $(children_of "$1"); do
        if [[ $'\n'$inherited$'\n' != *$'\n'$child$'\n'* ]] && kill -STOP "$child"; then
            kill_descendants "$child"
            kill -KILL "$child"
        fi
    done 2>/dev/null
}

# A scheduler or `kill` signals only this script, and ninja gives each compiler a process group of its own.
# shellcheck disable=SC2317,SC2329  # A trap calls it.
clean_up() {
    set +e
    trap - ERR
    kill_descendants $$
    wait 2>/dev/null
    [[ -z $unfinished ]] || discard_unfinished "$unfinished"
    [[ -z $unpacked ]] || discard_unpacked
    leave_slots
    rm -rf "$scratch" "$draft"
}

# A committed setup.sh falls behind when the lock beside it is solved again.
check_lock() {
    local lock=$home/conda-lock.yml text update='script -o setup.sh'
    [[ -z $bundle_folder ]] || update="bundle -o $(printf %q "$bundle_name")"
    [[ -z $frozen && ${BASH_SOURCE[0]##*/} == setup.sh && -f $lock ]] || return 0
    text=$(<"$lock")
    [[ $text != *gpuenv_format* || $text == *"$packages_digest"* ]] ||
        fail 1 "This script was made from another lock than $lock, so nothing was installed.
Update it with: gpuenv export $update
To install the script's own packages all the same, pass --frozen."
}

install_lock() {
    local slot='' forge_mirror conda_alias
    read_condarc
    local facts=(--link "$link" "${gpus[@]}")
    if [[ -z $force && -x $link/bin/python && -d $slots && ! -w $slots ]]; then
        find_sources "$link"
        inside "$link" read_only "${facts[@]}" --cache "$cache" "${sources[@]}" || exit
        return
    fi
    [[ $bundle_folder ]] || use_cache
    enter_slots
    local installed=$current/share/gpuenv/conda-lock.yml
    if [[ -z $force && ${current%/*} -ef $slots && -x $current/bin/python && -f $installed ]] &&
        [[ $(<"$installed") == *"$packages_digest"* ]]; then
        find_sources "$current"
        if inside "$current" reusable "${facts[@]}" --cache "$cache" "${sources[@]}"; then
            say "The packages are installed already."
            slot=$current
        else
            say "$prefix cannot be reused as it is, so it is made anew."
        fi
    fi
    if [[ -z $slot && $bundle_folder ]]; then
        new_slot
        slot=$unfinished
        install_bundled "$slot"
    elif [[ -z $slot ]]; then
        need "${programs[@]}"
        new_slot
        slot=$unfinished
        install_conda "$slot"
        use_index_of_uv_toml "$slot"
        find_sources "$slot"
        inside "$slot" wheels || exit
    fi
    inside "$slot" finish "${facts[@]}" --cache "$cache" "${sources[@]}" ${force:+--force} || exit
    [[ -z $unpacked ]] || rm -rf "$unpacked"
    unpacked=''
    leave_slots
}

# Sets `left_out` to the source builds that belong to an image's other layer.
choose_layer() {
    local index other
    for index in "${!source_names[@]}"; do
        other=--no-folders
        [[ ${source_locations[index]} && ! ${source_locations[index]} =~ ^https?:// ]] || other=--only-folders
        [[ $layer != "$other" ]] || left_out+=("${source_names[index]}")
    done
}

# Adds to an environment that nothing is using yet, so no new one is made. Each build checks what it has installed.
add_folders() {
    [[ $(<"$prefix/share/gpuenv/conda-lock.yml") == *"$packages_digest"* ]] ||
        fail 2 "$prefix is from another lock. Make it with: $again --no-folders"
    find_sources "$prefix"
    inside "$(realpath "$prefix")" add_builds --cache "$cache" "${gpus[@]}" "${sources[@]}" || exit
    exit
}

main() {
    set -eEo pipefail
    trap '((BASH_SUBSHELL)) || exit 4' ERR
    local home cache prefix again only='' compile_only='' ignore_gpu='' force='' frozen='' pip_index='' status=0
    local no_gpu=''
    local -A build_from=()
    scratch='' draft='' unfinished='' holder='' bundle='' unpacked='' layer='' left_out=()
    absolute home "${BASH_SOURCE[0]:-setup.sh}"
    [[ -f $home ]] || home=$PWD/setup.sh
    home=${home%/*} && home=${home%/.}
    prefix=$home/.gpuenv/env again="bash $(printf %q "$0")"
    absolute cache "${GPUENV_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/gpuenv}"
    read_options "$@"
    if [[ -z $PIP_INDEX_URL && ${UV_DEFAULT_INDEX:-$UV_INDEX_URL} =~ ^([^=/]*=)?([a-z]+://.*) ]]; then
        export PIP_INDEX_URL=${BASH_REMATCH[2]}
    fi

    visible=() driver='' gpu_expected='' why_no_gpu=''
    [[ $ignore_gpu || $no_gpu ]] || detect
    choose_part
    check_system
    check_gpus
    check_bundled_addons
    [[ $only == --verify ]] || check_nvcc
    ((${#gpus[@]})) || [[ $ignore_gpu || -z $for_gpu ]] ||
        say "$why_no_gpu The lock is for the $targets.${has_cpu_part:+ For its part without CUDA, pass --gpu none.}"
    if [[ $only == --check ]]; then
        [[ ${#gpus[@]} -gt 0 || -z $for_gpu ]] && exit
        [[ $gpu_expected ]] && exit 1
        exit 3
    fi

    # The shell may have started some before it became this script, such as the `tee` of `2> >(tee log)`.
    inherited=$(children_of $$)
    trap clean_up EXIT
    scratch=$(mktemp -d)
    unpack "$scratch"
    unpack_part "$scratch"
    choose_layer
    if [[ $only == --verify || $layer == --only-folders ]]; then
        [[ -f $prefix/activate.sh ]] || fail 2 "There is no environment at $prefix. Make it with: $again"
        [[ $only ]] || add_folders
    else
        need sha256sum realpath
        check_lock
        locate_slots
        if [[ $bundle_folder ]]; then
            find_sources
            check_bundle
        fi
        install_lock
    fi
    inside "$(realpath "$prefix")" verify "${gpus[@]}" --driver="$driver" --why-no-gpu="$why_no_gpu" \
        --link "$prefix" --again="$again" ${compile_only:+--compile-only} ${gpu_expected:+--gpu-expected} || status=$?
    [[ $only ]] || printf '\nInstalled in %s. Activate it with:\n  source %q\n' "$prefix" "$prefix/activate.sh"
    exit "$status"
}
