# shellcheck shell=bash disable=SC2034,SC2154
# Holding this machine against the lock.

# Whether version $1 is at least $2. A short version stands for the newest release with that prefix.
meets() {
    local have want index
    IFS=. read -ra have <<<"$1"
    IFS=. read -ra want <<<"$2"
    for index in "${!have[@]}"; do
        ((10#${have[index]} == 10#${want[index]:-0})) || { ((10#${have[index]} > 10#${want[index]:-0})); return; }
    done
}

check_system() {
    local here found
    here=$(uname -s)-$(uname -m)
    here=${here,,}
    [[ ${here/x86_64/64} == "$platform" ]] ||
        fail 1 "The lock is for $platform, and this machine is ${here/x86_64/64}."
    found=$(getconf GNU_LIBC_VERSION 2>/dev/null || ldd --version 2>/dev/null || true)
    [[ ${found%%$'\n'*} =~ \ ([0-9]+\.[0-9]+)$ ]] || fail 1 "The lock needs glibc $glibc, and this machine has none."
    found=${BASH_REMATCH[1]}
    meets "$found" "$glibc" ||
        fail 1 "The lock needs glibc $glibc, and this machine has $found. Solve again with --glibc $found."
}

# Prints the capability of the card with this name, or nothing if the name is not known to the letter.
capability_by_name() {
    local name=${1,,} words word short='' board='' found
    name=${name% mig *}
    # A vGPU adds letters for its board, and a profile, as in V100DX-32Q.
    [[ $name =~ ^(.*[^0-9-]|.*[0-9]{2}|.*[a-z][0-9])(-[0-9])?-[0-9]{1,3}[abcq][0-9]?$ ]] && name=${BASH_REMATCH[1]} board=1
    read -ra words <<<"${name//[^[:alnum:]]/ }"
    for word in "${words[@]}"; do
        [[ $word =~ $other_words ]] || short+=$word
    done
    found=$(capability_of "$short")
    [[ -z $found && $board && $short =~ ^(.*[0-9])(dx?|xm?|[clp])$ ]] && found=$(capability_of "${BASH_REMATCH[1]}")
    printf '%s' "$found"
}

add_gpu() {
    local capability=$3
    # Drivers before 510 do not report it.
    [[ $capability =~ ^[0-9]+\.[0-9]$ ]] || capability=$(capability_by_name "$1")
    gpu_names+=("${1#NVIDIA }") gpu_ids+=("$2") gpu_capabilities+=("$capability")
}

ask_smi() {
    local program query output status columns=driver_version,name,memory.total,uuid version name id capability
    program=$(PATH=$PATH:/usr/lib/wsl/lib type -P nvidia-smi) && [[ -s $program ]] || return 0
    # One field that the driver does not know fails the whole query.
    for query in "$columns,compute_cap" "$columns"; do
        status=0
        output=$(timeout -k 2 "${GPUENV_DETECT_TIMEOUT:-20}" \
            "$program" "--query-gpu=$query" --format=csv,noheader,nounits 2>&1) || status=$?
        [[ $output == *"not a valid field"* ]] || break
    done
    while IFS=, read -r version name _ id capability; do
        [[ $version != *"the device handle for GPU"* ]] || lost_gpus=$((lost_gpus + 1))
        [[ $status == 0 || $output == *"the device handle for GPU"* ]] || break
        [[ $version =~ ^[0-9]{3,4}(\.[0-9]+)*$ ]] || continue
        driver=$version gpu_expected=1
        add_gpu "${name# }" "${id# }" "${capability//[[:space:]]/}"
    done <<<"$output"
    [[ -z $driver ]] || return 0
    case $status:$output in
    124:* | 137:*) why_no_gpu="The NVIDIA driver hangs: nvidia-smi gave no answer." gpu_expected=1 ;;
    *"the device handle for GPU"*) why_no_gpu="The NVIDIA driver cannot reach its GPUs." gpu_expected=1 ;;
    *"No devices were found"*) why_no_gpu="The NVIDIA driver answers, but it has no GPU." ;;
    *"couldn't communicate"* | *"couldn't find"* | *"Driver Not Loaded"*) ;;
    *) why_no_gpu="The NVIDIA driver is not working: ${output%%$'\n'*}" gpu_expected=1 ;;
    esac
    return 0
}

# Without nvidia-smi, the kernel module can tell. A container sees its files even if it was given no GPU.
ask_kernel() {
    local file facts name
    [[ -r $1/version && $(<"$1/version") =~ NVRM\ version:[^$'\n']*\ ([0-9]{3,4}(\.[0-9]+){1,2})\  ]] || return 0
    driver=${BASH_REMATCH[1]}
    for file in "$1"/gpus/*/information; do
        [[ -r $file ]] && facts=$(<"$file") && [[ $facts =~ Model:[[:blank:]]+([^$'\n']+) ]] || continue
        name=${BASH_REMATCH[1]}
        [[ $facts =~ GPU-[[:alnum:]-]+ ]] || true
        add_gpu "$name" "${BASH_REMATCH[0]}" ""
    done
}

hide_gpus() {
    visible=() why_no_gpu="CUDA_VISIBLE_DEVICES $1." driver='' gpu_expected=''
}

# As in CUDA, the list in CUDA_VISIBLE_DEVICES ends at its first entry that names no card.
choose_visible() {
    local entries entry index found chosen=() by_number='' unlike=''
    visible=("${!gpu_names[@]}")
    [[ ${CUDA_VISIBLE_DEVICES+set} && ${#visible[@]} -gt 0 && $CUDA_VISIBLE_DEVICES != *MIG-* ]] || return 0
    IFS=', ' read -ra entries <<<"$CUDA_VISIBLE_DEVICES"
    for entry in "${entries[@]}"; do
        found=
        for index in "${!gpu_names[@]}"; do
            [[ $entry == GPU-* && ${gpu_ids[index]} == "$entry"* ]] && found=$index
            [[ ${gpu_names[index]} == "${gpu_names[0]}" ]] || unlike=1
        done
        [[ $entry =~ ^[0-9]{1,4}$ ]] && ((10#$entry < ${#gpu_names[@]} + lost_gpus)) && found=$((10#$entry)) by_number=1
        [[ $found ]] || break
        if [[ " ${chosen[*]} " == *" $found "* ]]; then
            hide_gpus "names a GPU twice, so CUDA shows none"
            return
        fi
        chosen+=("$found")
    done
    # CUDA counts from the fastest card, and nvidia-smi by the bus. Whether CUDA counts a lost card is not documented.
    if ((${#chosen[@]} == 0)); then
        hide_gpus "hides every GPU of this machine"
    elif [[ $by_number && $unlike && ($lost_gpus != 0 || ${CUDA_DEVICE_ORDER-} != PCI_BUS_ID) ]]; then
        say "A number in CUDA_VISIBLE_DEVICES may mean any of these unlike cards, so all are checked.
To leave some out, name a card's UUID there, or set CUDA_DEVICE_ORDER=PCI_BUS_ID."
    elif [[ $by_number && $lost_gpus != 0 ]]; then
        visible=("${visible[@]:0:${#chosen[@]}}")
    else
        visible=("${chosen[@]}")
    fi
}

detect() {
    local absent="No NVIDIA driver was found."
    driver='' gpu_expected='' why_no_gpu=$absent gpu_names=() gpu_ids=() gpu_capabilities=() system=linux
    lost_gpus=0
    [[ -r /proc/sys/kernel/osrelease && $(</proc/sys/kernel/osrelease) == *[Mm]icrosoft* ]] && system=wsl
    ask_smi
    [[ $driver || $why_no_gpu != "$absent" ]] || ask_kernel /proc/driver/nvidia
    if ((lost_gpus && ${#gpu_names[@]})); then
        say "$lost_gpus of the $((${#gpu_names[@]} + lost_gpus)) GPUs cannot be reached, which can stop CUDA on the others too."
    fi
    choose_visible
}

# Whether nothing suggests that this machine has an NVIDIA GPU. One that is hidden or has no driver still counts.
lacks_gpu() {
    local device
    [[ ${#gpu_names[@]} == 0 && -z $gpu_expected ]] || return 1
    [[ $why_no_gpu == *"driver answers"* || $driver ]] && return
    for device in /sys/bus/pci/devices/*; do
        [[ -r $device/vendor && $(<"$device/vendor") == 0x10de && $(<"$device/class") == 0x03* ]] && return 1
    done
    return 0
}

# Takes the lock's part for machines without a GPU where that fits, by the rule of host/parts.py.
choose_part() {
    local records=$prefix/share/gpuenv why=''
    if [[ $no_gpu ]]; then
        [[ $has_cpu_part ]] || fail 1 "This script has no part for $platform without a GPU.
Add one with \`gpuenv solve --gpu none\`, and export it again."
    elif [[ $only == --verify && -f $records/conda-lock.yml ]]; then
        [[ $has_cpu_part && -f $records/without-gpu ]] || return 0
    elif [[ $ignore_gpu || -z $has_cpu_part ]]; then
        [[ -z $for_gpu ]] || return 0
    elif ! lacks_gpu; then
        [[ $for_gpu ]] || fail 1 "This machine has a GPU, and this script has no part for one. Nothing was installed.
To install the part without CUDA all the same, pass --gpu none."
        return 0
    elif [[ $for_gpu && -f $records/conda-lock.yml && ! -f $records/without-gpu ]]; then
        # GPU nodes may share the folder.
        return 0
    else
        why="This machine has no NVIDIA GPU. "
    fi
    local other=${why:+${for_gpu:+ To install for the GPUs, as on a login node, pass --ignore-gpu.}}
    take_cpu_part
    visible=()
    say "${why}The environment is the lock's part for $platform without a GPU.${part_lacks:+ $part_lacks}$other"
}

# Whether the lock's cuda-compat, if it has one, gives GPU $1 under driver $2 the libcuda of driver $3 or newer.
through_compat() {
    [[ $system == linux && " $compat_branches " == *" ${2%%.*} "* && ${1,,} =~ $compat_cards ]] &&
        meets "$compat_driver" "$3"
}

# Prints why the lock cannot run on GPU $1 with capability $2 under driver $3, or nothing if it can.
gpu_problem() {
    local lowest='' last='' too_new='' refusal=''
    gpu_rule "$system:$2"
    if [[ $refusal ]]; then
        refusal=${refusal//"{gpu}"/"$1"}
        printf '%s\n' "$refusal"
    elif ! meets "$3" "$lowest" && ! through_compat "$1" "$3" "$lowest"; then
        printf '%s\n' "On this GPU it needs driver $lowest or newer, not $3."
        [[ -z $compat_driver ]] ||
            printf '%s\n' "Its cuda-compat is only for data-centre cards, outside WSL, on the branches $compat_branches."
    elif [[ $last ]] && ((${3%%.*} >= too_new)); then
        printf '%s\n' "Driver $3 is too new for this GPU, whose last driver branch is $last."
    fi
}

# Stops if the lock cannot run on one of this machine's GPUs. Sets `gpus` to the arguments that name them.
check_gpus() {
    local index capability gpu problem previous=''
    gpus=()
    for index in "${visible[@]}"; do
        capability=${gpu_capabilities[index]}
        gpu=${gpu_names[index]}${capability:+ (sm_${capability/./})}
        gpus+=(--gpu "$capability" "$gpu")
        [[ $gpu != "$previous" ]] || continue
        previous=$gpu problem=$(gpu_problem "$gpu" "$capability" "$driver")
        [[ -z $problem ]] || fail 1 "The lock cannot run on the $gpu on driver $driver.
$problem
Nothing was downloaded. The lock was solved for the $targets.
Run \`gpuenv solve --gpu auto\` on this machine, or pass --ignore-gpu to install here for another one."
        if [[ $capability ]]; then
            say "The lock runs on the $gpu on driver $driver.${left_unjudged:+ $left_unjudged}"
        else
            say "The capability of the $gpu is unknown, so only the driver was checked."
        fi
    done
}

# Stops if this machine lacks an nvcc that the lock needs from it. runtime/toolkits.py looks in the same places.
check_nvcc() {
    local folders candidates nvcc remembered=$prefix/share/gpuenv/nvcc
    [[ $machine_nvcc ]] || return 0
    IFS=: read -ra folders <<<"${CUDA_HOME:+$CUDA_HOME/bin}:${CUDA_PATH:+$CUDA_PATH/bin}:$PATH"
    candidates=("${folders[@]/%//nvcc}" /usr/local/cuda*/bin/nvcc /opt/cuda*/bin/nvcc)
    [[ ! -r $remembered ]] || candidates+=("$(<"$remembered")")
    for nvcc in "${candidates[@]}"; do
        if [[ $nvcc == /* && -x $nvcc && $("$nvcc" --version 2>&1) == *"release $machine_nvcc,"* ]]; then
            say "$nvcc_need It is $nvcc."
            return 0
        fi
    done
    fail 1 "$nvcc_need It was not found, so nothing was downloaded.
$nvcc_advice"
}
