# shellcheck shell=bash
# For scripts that fetch from Debian's archive and must change nothing of the system, its apt sources
# and lists included. Sourcing this makes $scratch, which is removed at exit.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# apt downloads as a user of its own.
chmod 755 "$scratch"

# private_apt deb|deb-src [SUITE]: reads that one source, by default of this release. Nothing counts
# as installed.
private_apt() {
    local release mirror options=signed-by=/usr/share/keyrings/debian-archive-keyring.gpg
    mkdir -p "$scratch"/{empty,lists/partial,cache/archives/partial}
    touch "$scratch/status"
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    # shellcheck disable=SC2016 # The field is apt's.
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $release" "Component: main" | sed -n 1p)
    [[ $mirror ]] || { echo "${0##*/}: no apt source serves Debian's $release" >&2; exit 1; }
    echo "$1 [$options target=Packages,Sources] $mirror ${2:-$release} main" >"$scratch/sources.list"
    printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >"$scratch/apt.conf"
    private_apt_get update
}

private_apt_get() {
    apt-get -qq -c "$scratch/apt.conf" -o "Dir::Cache=$scratch/cache" \
        -o "Dir::Etc::SourceList=$scratch/sources.list" -o "Dir::Etc::SourceParts=$scratch/empty" \
        -o "Dir::Etc::PreferencesParts=$scratch/empty" -o "Dir::State=$scratch" \
        -o "Dir::State::Status=$scratch/status" "$@"
}
