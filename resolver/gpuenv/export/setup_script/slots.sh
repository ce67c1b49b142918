# shellcheck shell=bash disable=SC2034,SC2154
# A conda prefix cannot be renamed. So each is built in a slot of its own, and PREFIX is a link that is switched once
# the build is complete. Only what must come before there is a Python is here: choosing the slot and taking a turn.
# The layout is that of `gpuenv install`, so either can take over from the other.

is_slot() {
    [[ $1 =~ \.gpuenv/[0-9a-f]{12}-[0-9]+$ ]]
}

is_plain() {
    local LC_ALL=C
    [[ $1 =~ ^[[:alnum:]_/.+@-]+$ ]]
}

# Whether something is at PREFIX that gpuenv did not put there. An empty folder is nobody's.
is_foreign() {
    if [[ -L $link ]]; then
        is_slot "$(readlink "$link")" && return 1
        return 0
    elif [[ -f $link/activate.sh && $(<"$link/activate.sh") =~ CONDA_PREFIX=/[^[:space:]]*\.gpuenv/[0-9a-f]{12}- ]]; then
        # A copy that follows links turns PREFIX into a folder.
        return 1
    else
        [[ -e $link && (! -d $link || $(ls -A "$link")) ]]
    fi
}

# Sets `link` to PREFIX with its folder resolved, and `slots` to the folder of its slots.
locate_slots() {
    IFS= read -rd '' link < <(realpath -zms -- "$prefix")
    local name=${link##*/}
    IFS= read -rd '' link < <(realpath -zm -- "${link%/*}/")
    link=${link%/}/$name
    slots=${link%/*}/.$name.gpuenv
    # nvcc, ninja and conda's compiler flags all split or expand any other path.
    is_plain "$slots" || slots=${XDG_DATA_HOME:-$HOME/.local/share}/gpuenv/environments/$(digest "$link").gpuenv
    [[ $slots != *[[:space:]]* ]] ||
        fail 2 "Compilers cannot work under a path with a space. Set XDG_DATA_HOME to a folder without one."
    [[ $(pwd -P)/ != "${link%/}"/* ]] ||
        fail 2 "$link holds the current folder, so it cannot become the environment. Choose another -p."
    ! is_slot "$link" || fail 2 "$link is where gpuenv keeps an environment. Give -p the link that leads to it."
    [[ $force ]] || ! is_foreign ||
        fail 2 "$link exists, and gpuenv did not make it. Choose another -p, or --force to move it aside."
}

# Without flock, the turn goes to whoever makes a link to the text "HOST PID". See runtime/turns.py.
become_holder() {
    local other said=''
    until ln -sT "$HOSTNAME $$" "$slots/lock.holder" 2>/dev/null; do
        [[ -w $slots ]] || fail 4 "Cannot write in $slots."
        other=$(readlink "$slots/lock.holder" || true)
        if [[ ${other% *} == "$HOSTNAME" && ! -e /proc/${other##* } ]]; then
            rm -f "$slots/lock.holder"
        elif [[ $other && -z $said ]]; then
            said="Waiting for another install into $link (process ${other##* } on ${other% *})."
            say "$said If that has ended, delete $slots/lock.holder"
        fi
        sleep 0.5
    done
    holder=$slots/lock.holder
}

# Makes the folders, and keeps other installs out of them.
enter_slots() {
    local status=0
    mkdir -p "$slots" "${link%/*}/"
    slots=$(realpath "$slots")
    [[ ${link%/*} != */.gpuenv || -e ${link%/*}/.gitignore ]] || echo '*' >"${link%/*}/.gitignore"
    exec 9>>"$slots/lock"
    flock -n 9 2>/dev/null || status=$?
    if ((status == 1)); then
        say "Waiting for another install into $link"
        flock 9
    elif ((status)); then
        become_holder
    fi
    current=$(readlink "$link" || true)
}

leave_slots() {
    exec 8<&- 9>&-
    [[ -z $holder ]] || rm -f "$holder"
    holder=
}

# Deletes a slot if PREFIX never led to it, since it then holds nothing of the user's.
discard_unfinished() {
    if is_slot "$1" && [[ -e $1.unfinished ]] && rm -rf "$1"; then rm -f "$1.unfinished"; fi
}

# Sets `unfinished` to the path for a new slot, and clears away what killed installs left.
new_slot() {
    local mark number=1
    while [[ -e $slots/$key-$number || -e $slots/$key-$number.unfinished ]]; do ((++number)); done
    for mark in "$slots"/*.unfinished; do discard_unfinished "${mark%.*}"; done
    unfinished=$slots/$key-$number
    : >"$unfinished.unfinished"
}
