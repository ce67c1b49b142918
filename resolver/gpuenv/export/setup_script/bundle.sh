# shellcheck shell=bash disable=SC2034,SC2154
# Installing from a bundle, which is read as a tar file or from the folder that it unpacks to.

# Prints the bundle's file $1.
bundled() {
    if [[ $bundle ]]; then
        tar --force-local -xOf "$bundle" "$bundle_folder/$1"
    else
        cat "$home/$bundle_folder/$1"
    fi
}

# Stops if an add-on of the bundle has no code for one of this machine's GPUs.
check_bundled_addons() {
    local name index capability
    for name in "${bundled_addons[@]}"; do
        [[ -z ${build_from[$name]} ]] || continue
        for index in "${visible[@]}"; do
            capability=${gpu_capabilities[index]}
            [[ -z $capability || " ${bundled_gpus[*]} " == *" $capability "* ]] ||
                fail 1 "The bundle's $name has no code for the ${gpu_names[index]} (sm_${capability/./}).
Nothing was unpacked. It was built for the $targets.
Solve for this card too and export again, or compile here with --build-from $name=DIR_OR_ARCHIVE."
        done
    done
}

# Finds the bundle, and stops unless every file in it has its hash. It writes nothing but a log in the scratch folder.
check_bundle() {
    local line sum
    [[ $bundle || -d $home/$bundle_folder ]] || bundle=$home/$bundle_name
    [[ -z $bundle || -f $bundle ]] || fail 2 "There is no bundle at $bundle. Name it with --bundle FILE."
    [[ -z $bundle ]] || need tar
    say "Checking the ${#bundle_files[@]} files of the bundle"
    for line in "${bundle_files[@]}"; do
        if ! sum=$(bundled "${line#* }" 2>"$scratch/bundle.log" | sha256sum) || [[ $sum != "${line%% *} "* ]]; then
            sum=$(tail -n 3 "$scratch/bundle.log")
            fail 2 "${bundle:-$home/$bundle_folder} is damaged, cut short, or not the bundle of this script.
${sum:-${line#* } does not have the hash ${line%% *}.}
Nothing was changed. Copy the bundle again."
        fi
    done
}

# Unpacks the bundle's files whose paths start with $1.
unpack_bundled() {
    local line file
    for line in "${bundle_files[@]}"; do
        [[ ${line#* } == "$1"* ]] || continue
        file=$unpacked/${line#* }
        mkdir -p "${file%/*}"
        bundled "${line#* }" >"$file" || fail 4 "Cannot unpack ${file##*/} into $unpacked."
    done
}

# Deletes what was unpacked, but for the logs of builds, which an error may name.
# shellcheck disable=SC2317,SC2329  # A trap calls it.
discard_unpacked() {
    rm -rf "${unpacked:?}"/{conda,setup,wheels,git,micromamba} "$unpacked"/built/*/*.whl
}

# Fills slot $1. The files are unpacked beside it, so no home folder is needed, and packages are linked and not copied.
install_bundled() {
    local installer line packages
    unpacked=$slots/unpacked cache=$slots/unpacked
    installer=$unpacked/micromamba packages=$unpacked/setup/packages
    rm -rf "$unpacked"
    say "Installing ${#conda_packages[@]} conda packages"
    unpack_bundled micromamba
    chmod +x "$installer"
    unpack_bundled conda/
    mkdir "${packages%/*}"
    mv "$unpacked/conda" "$packages"
    printf '%s\n' "${conda_packages[@]%#*}" >"$packages/urls.txt"
    HOME=${packages%/*} XDG_CACHE_HOME=${packages%/*} create "$1" || fail 4 "Installing the conda packages failed.
$(tail -n 15 "$scratch/installer.log")"
    rm -rf "${packages%/*}"
    unpack_bundled wheels/
    unpack_bundled git/
    (
        unset "${!PIP_@}"
        export PIP_CONFIG_FILE=/dev/null PIP_NO_INDEX=1 PIP_NO_CACHE_DIR=1 PIP_FIND_LINKS=$unpacked/wheels
        inside "$1" wheels --cache "$cache"
    ) || exit
    rm -rf "$unpacked/wheels"
    unpack_bundled built/
}
