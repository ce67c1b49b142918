# shellcheck shell=bash disable=SC2034,SC2154
# Mirrors in the user's own settings, and the tokens that a lock leaves out. The files are read line by line, in the
# forms that people write. Every download is checked against the lock's hash, whichever server sends it.

# Prints $1 with the values of the variables that it names, as conda reads a URL.
with_variables() {
    local text=$1 name
    while [[ $text =~ ^([^$]*)\$\{?([A-Za-z_][A-Za-z0-9_]*)\}?(.*) ]]; do
        name=${BASH_REMATCH[2]} text=${BASH_REMATCH[3]}
        printf %s "${BASH_REMATCH[1]}${!name}"
    done
    printf %s "${text%/}"
}

# Sets `forge_mirror` and `conda_alias` from conda's files, unless CONDA_CHANNEL_ALIAS names the mirror.
read_condarc() {
    local root=${CONDA_EXE:+${CONDA_EXE%/*/*}} folder file line section name url listed first files=()
    local address="((https?|file)://[^][:space:],\"']+)" proxy='(mirror|proxy|remote|virtual|cache|conda)'
    forge_mirror='' conda_alias=${CONDA_CHANNEL_ALIAS%/} listed=''
    [[ -z $conda_alias ]] || return 0
    for folder in /etc/conda "${root:-$MAMBA_ROOT_PREFIX}" "${XDG_CONFIG_HOME:-$HOME/.config}/conda" ~/.conda ~; do
        [[ -z $folder ]] || files+=("$folder"/{.condarc,condarc,condarc.d/*.y*ml,.mambarc})
    done
    for file in "${files[@]}" "$CONDARC" "$MAMBARC"; do
        [[ -f $file && -r $file ]] || continue
        section='' name='' first=''
        while IFS= read -r line || [[ $line ]]; do
            line=${line#$'\xef\xbb\xbf'} && line=${line%%#*}
            [[ ! $line =~ ^([a-z_]+):(.*) ]] || section=${BASH_REMATCH[1]} name='' line=${BASH_REMATCH[2]}
            [[ ! $line =~ ^[[:space:]{]*[\"\']?([A-Za-z0-9_-]+)[\"\']?:([[:space:]]|$) ]] || name=${BASH_REMATCH[1]}
            while [[ $line =~ $address(.*) ]]; do
                url=${BASH_REMATCH[1]} line=${BASH_REMATCH[3]}
                url=$(with_variables "$url") && url=${url%\}}
                case $section:$name in
                channel_alias:*) conda_alias=$url ;;
                custom_channels:conda-forge) forge_mirror=$url/conda-forge name='' ;;
                mirrored_channels:conda-forge | custom_multichannels:conda-forge) forge_mirror=$url name='' ;;
                channels:*) [[ ! $url =~ /(${proxy}[-_])?conda[-_]?forge([-_]$proxy)?$ ]] || first=${first:-$url} ;;
                esac
            done
        done <"$file"
        listed=${first:-$listed}
    done
    forge_mirror=${forge_mirror:-$listed}
}

# Prints the default index of the user's or the machine's uv.toml.
index_in_uv_toml() {
    local file line url default files=("${XDG_CONFIG_HOME:-$HOME/.config}/uv/uv.toml" /etc/{xdg/,}uv/uv.toml)
    [[ ! ${UV_NO_CONFIG,,} =~ ^(1|true|yes|on)$ ]] || files=()
    [[ -z $UV_CONFIG_FILE ]] || files=("$UV_CONFIG_FILE")
    for file in "${files[@]}"; do
        [[ -f $file && -r $file ]] || continue
        url='' default=''
        while IFS= read -r line || [[ $line ]]; do
            line=" ${line#$'\xef\xbb\xbf'}" && line=${line%%#*}
            [[ ! $line =~ ^[[:space:]]*\[|\{ ]] || url='' default=''
            [[ ! $line =~ [[:space:]{,](default[[:space:]]*=[[:space:]]*true|index-url) ]] || default=1
            [[ ! $line =~ [[:space:]{,](index-)?url[[:space:]]*=[[:space:]]*[\"\']([a-z]+://[^\"\']+) ]] ||
                url=${BASH_REMATCH[2]}
            [[ $url && $default ]] && printf %s "$url" && return
        done <"$file"
    done
    return 0
}

# Gives the pip of slot $1 the index of a uv.toml, unless it has one of its own.
use_index_of_uv_toml() {
    local index
    [[ -z $PIP_INDEX_URL ]] && index=$(index_in_uv_toml) && [[ $index ]] || return 0
    [[ $("$1/bin/python" -m pip config list 2>/dev/null) == *.index-url=* ]] || export PIP_INDEX_URL=$index
}

# Prints URL $1 with the tokens that *** stands for in it, from the entry of GPUENV_SOURCE_URLS that shares most of its
# path. This is the rule of runtime/url_tokens.py.
with_tokens() {
    local ours theirs entries entry shared end=0 longest=0 best='' IFS=/
    read -ra ours <<<"$1"
    for shared in "${!ours[@]}"; do
        [[ ${ours[shared]} != '***'* ]] || end=$((shared + 1))
    done
    IFS=$' \t\n' read -rd '' -a entries <<<"$GPUENV_SOURCE_URLS" || true
    for entry in "${entries[@]}"; do
        read -ra theirs <<<"$entry"
        for ((shared = 0; shared < ${#theirs[@]}; shared++)); do
            [[ ${ours[shared]##*@} == "${theirs[shared]##*@}" || ($shared -gt 2 && ${ours[shared]} == '***'*) ]] ||
                break
        done
        ((shared < end || shared <= longest)) || longest=$shared best="${theirs[*]:0:end}/${ours[*]:end}"
    done
    [[ $best ]] && printf %s "$best"
}
