# shellcheck shell=bash disable=SC2034,SC2154
# The nvcc that a lock may need from the machine. runtime/toolkits.py looks in the same places.

# Stops if the lock needs an nvcc from this machine that is not there.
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
