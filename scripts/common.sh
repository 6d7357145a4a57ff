# What scripts/test and scripts/test-slow share. They source it from the repository's root.

as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)

# Installs the programs that are missing. Each argument is PROGRAM:PACKAGES, with Debian's packages
# separated by commas.
install_missing() {
    local need packages missing=()
    for need in "$@"; do
        IFS=, read -ra packages <<<"${need#*:}"
        command -v "${need%:*}" >/dev/null || missing+=("${packages[@]}")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# Runs a command, and says how long it took.
step() {
    local start=$SECONDS
    echo "== $*"
    "$@"
    echo "== took $((SECONDS - start)) s, and $SECONDS s so far"
}
