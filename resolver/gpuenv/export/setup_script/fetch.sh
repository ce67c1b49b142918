# shellcheck shell=bash disable=SC2034,SC2154
# Downloads, and the conda packages. Only curl sees a mirror's address, so its credentials reach no file or output.

# URL $1 goes in through standard input, where `ps` does not show it.
get() {
    local url=${1//\\/\\\\}
    printf 'url = "%s"\n' "${url//\"/\\\"}" |
        curl --config - --fail --silent --show-error --location --globoff --netrc-optional --retry 3 \
            --connect-timeout 30 --speed-limit 1 --speed-time 120 "${@:2}"
}

# Whether file $1 is there with SHA-256 $2. An archive whose URL names a commit has no hash.
has_hash() {
    [[ -f $1 && (-z $2 || $(sha256sum <"$1") == "$2 "*) ]]
}

# Downloads URL $1 to file $2, with SHA-256 $3. $4 is added to the message if that fails.
# For a file of PyPI's, $5 is its project.
fetch() {
    local url=$1 where=${1%/*} hint=$4
    if [[ $url == *'/***'* ]]; then
        url=$(with_tokens "$url") || fail 4 "$1 needs the token that *** stands for, which a lock never holds. \
Set GPUENV_SOURCE_URLS to the source's whole URL, or to several with spaces between them."
    elif [[ $forge_mirror && $url == "$default_alias"/conda-forge/* ]]; then
        url=$forge_mirror${url#"$default_alias"/conda-forge} where="the mirror in your .condarc"
    elif [[ $conda_alias && $url == "$default_alias"/* ]]; then
        url=$conda_alias${url#"$default_alias"} where="the mirror in CONDA_CHANNEL_ALIAS or your .condarc"
    elif [[ $url == "$default_alias"/* ]]; then
        hint+=$'\n'"To use a mirror, set CONDA_CHANNEL_ALIAS to the address that has conda-forge under it."
    elif [[ $pip_index && $5 ]]; then
        where="pip's index"
        url=$(on_pip_index "${1##*/}" "$5") || fail 4 "Cannot find ${2##*/} on $where.$4"
    fi
    mkdir -p "${2%/*}"
    draft=$2.$HOSTNAME.$$.part
    get "$url" --output "$draft" || fail 4 "Cannot download ${2##*/} from $where.$hint"
    has_hash "$draft" "$3" || fail 4 "${2##*/} from $where does not have the locked hash $3.$4"
    mv -f "$draft" "$2"
}

# Prints the URL of file $1 of project $2. A mirror of PyPI lays its files out as it likes.
on_pip_index() {
    local page=${pip_index%/}/$2/ link login host
    [[ $(get "$page") =~ href=\"(([^\"#]*/)?"$1")[#\"] ]] || return
    link=${BASH_REMATCH[1]}
    [[ $page =~ ^([a-z]+://([^/]*@)?)([^/]*) ]]
    login=${BASH_REMATCH[1]} host=${BASH_REMATCH[3]}
    case $link in
    "${login%%//*}//$host"/*) printf %s "$login${link#*//}" ;;
    *://*) printf %s "$link" ;;
    /*) printf %s "$login$host$link" ;;
    *) printf %s "$page$link" ;;
    esac
}

# Makes `gpuenv cache prune` and `clean` wait for this script, where the file system has locks. See backends/cache.py.
use_cache() {
    { mkdir -p "$cache" && : >>"$cache/.lock"; } 2>/dev/null || [[ -r $cache/.lock ]] || return 0
    exec 8<"$cache/.lock"
    flock -s 8 2>/dev/null || true
}

# Sets `installer` to the pinned micromamba.
fetch_micromamba() {
    local archive=$cache/setup/${micromamba_url##*/}
    need tar bzip2
    if ! has_hash "$archive" "$micromamba_sha256"; then
        say "Fetching ${archive##*/}"
        fetch "$micromamba_url" "$archive" "$micromamba_sha256"
    fi
    # Not into the scratch folder: clusters often forbid running programs from /tmp.
    installer=${archive%.tar.bz2}/micromamba draft=$archive.$HOSTNAME.$$.part
    mkdir -p "${installer%/*}"
    tar -xjOf - bin/micromamba <"$archive" >"$draft"
    chmod +x "$draft"
    mv -f "$draft" "$installer"
}

# The installer finds every package in its cache, and so records the lock's URLs and not a mirror's.
fetch_conda_packages() {
    local line url file
    for line in "${conda_packages[@]}"; do
        url=${line%#*}
        printf -v file %b "${url//%/\\x}"
        file=$cache/setup/packages/${file##*/}
        has_hash "$file" "${line##*#}" && continue
        say "  Downloading ${file##*/}"
        # Another channel's package of the same name must not be linked in its place.
        [[ ! -e $file ]] || rm -rf "${file%.conda}" "${file%.tar.bz2}"
        fetch "$url" "$file" "${line##*#}"
        printf '%s\n' "$url" >>"${file%/*}/urls.txt"
    done
}

# micromamba takes no notice of how a post-link script ends, so the bash that runs one is told to note a failure.
watch_post_link_scripts() {
    cat >"$scratch/post-link.sh" <<'END'
if [[ -f ${PREFIX-}/bin/.${PKG_NAME-}-post-link.sh ]]; then
    _gpuenv_failures=${BASH_ENV%.sh}.failed _gpuenv_package=$PKG_NAME
    unset BASH_ENV
    trap '(($? == 0)) || echo "$_gpuenv_package" >>"$_gpuenv_failures"' EXIT
fi
END
}

# Has `installer` make prefix $1.
create() {
    local lines=("${conda_packages[@]}") option=--no-rc status=0
    # conda does not match a SHA-256 against an archive that it did not download itself.
    [[ $("$installer" --version 2>&1) != *conda\ [0-9]* ]] || lines=("${lines[@]%#*}") option=--no-default-packages
    printf '%s\n' @EXPLICIT "${lines[@]}" >"$scratch/explicit.txt"
    watch_post_link_scripts
    env -u CONDA_CHANNEL_ALIAS CONDA_PKGS_DIRS="$cache/setup/packages" MAMBA_ROOT_PREFIX="$cache/setup/root" \
        {CONDA,MAMBA}_{ALLOW_SOFTLINKS,ALWAYS_SOFTLINK}=false \
        CONDA_REGISTER_ENVS=false MAMBA_REGISTER_ENVS=false BASH_ENV="$scratch/post-link.sh" \
        "$installer" create --yes --offline "$option" --prefix "$1" --file "$scratch/explicit.txt" \
        </dev/null >"$scratch/installer.log" 2>&1 8<&- 9>&- || status=$?
    if [[ -s $scratch/post-link.failed ]]; then
        mapfile -t lines <"$scratch/post-link.failed"
        fail 4 "The post-link script of ${lines[*]} failed, so the package is not usable.
$(tail -n 15 "$scratch/installer.log")"
    fi
    return "$status"
}

install_conda() {
    local candidate installer own=''
    for candidate in micromamba "$MAMBA_EXE" mamba conda "$CONDA_EXE"; do
        own=$(type -P "$candidate") && break
    done
    installer=$own
    [[ $own ]] || fetch_micromamba
    say "Installing ${#conda_packages[@]} conda packages with ${installer##*/}"
    fetch_conda_packages
    say "  Unpacking and linking"
    create "$1" && return
    if [[ $own ]]; then
        say "$own failed, so the pinned micromamba takes over."
        rm -rf "$1"
        fetch_micromamba
        create "$1" && return
    fi
    fail 4 "Installing the conda packages failed.
$(tail -n 15 "$scratch/installer.log")"
}

# Sets `sources` to the arguments that say where each source build's folder or archive is.
# The pip of slot $1 knows which mirror of PyPI to fetch them from.
find_sources() {
    local index name path hint
    sources=()
    for index in "${!source_names[@]}"; do
        name=${source_names[index]} path=${source_locations[index]}
        hint=$'\n'"With a copy at hand, pass --build-from $name=DIR_OR_ARCHIVE."
        if [[ " ${left_out[*]} " == *" $name "* ]]; then
            continue
        elif [[ ${build_from[$name]} ]]; then
            path=${build_from[$name]}
        elif [[ -z $path ]]; then
            # The bundle has its wheel.
            continue
        elif [[ $path =~ ^https?:// ]]; then
            path=$cache/sources/${source_hashes[index]:-$(digest "$path")}/${path##*/}
            if ! has_hash "$path" "${source_hashes[index]}"; then
                say "Fetching the source of $name"
                use_index_of_uv_toml "$1"
                pip_index=${PIP_INDEX_URL:-$("$1/bin/python" -m pip config get global.index-url 2>/dev/null || true)}
                fetch "${source_locations[index]}" "$path" "${source_hashes[index]}" "$hint" "${source_projects[index]}"
            fi
        else
            path=$home/$path
        fi
        [[ -e $path ]] || fail 2 "The source of $name is not at $path.$hint"
        sources+=(--source "$name" "$path")
    done
}
