# shellcheck shell=bash
# Finds or installs the programs of RabbitMQ and Redis. Sourced by ops/stack and ops/test.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${CARGO_TARGET_DIR:-$root/target}
[[ $build == /* ]] || build=$PWD/$build

# Debian's `rabbitmq-server` on PATH is a wrapper that insists on the system's own user and folders.
find_programs() {
    local PATH=/usr/lib/rabbitmq/bin:$PATH:$build/services/bin
    redis=$(command -v redis-server) && rabbitmq=$(command -v rabbitmq-server)
}

conda=$(command -v micromamba || command -v mamba || command -v conda || true)

# from_conda_forge FOLDER PACKAGE…
from_conda_forge() {
    echo "Installing ${*:2} from conda-forge into $build/$1" >&2
    "$conda" create --yes --quiet --prefix "$build/$1" --override-channels --channel conda-forge "${@:2}" >&2
}

is_debian_root() {
    ((EUID == 0)) && command -v apt-get >/dev/null
}

install_programs() {
    if [[ $conda ]]; then
        from_conda_forge services rabbitmq-server redis-server
    elif is_debian_root; then
        echo "Installing Debian's RabbitMQ and Redis" >&2
        install_debian_packages rabbitmq-server redis-server openssl >&2
    else
        echo "error: RabbitMQ and Redis are not on PATH; install both, or micromamba, which can fetch them" >&2
        return 1
    fi
    find_programs
}

# With a policy that keeps the packages from starting system-wide servers.
install_debian_packages() (
    if [[ ! -e /usr/sbin/policy-rc.d ]]; then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        install -m 755 <(printf '#!/bin/sh\nexit 101\n') /usr/sbin/policy-rc.d
    fi
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --no-install-recommends "$@"
)
