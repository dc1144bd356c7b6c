# shellcheck shell=bash
# What the scripts in this folder share. Sourcing it moves to the project's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Not under $HOME: root runs Postgres as nobody, who cannot get in there.
tools=${SHAPEDROP_CI_TOOLS:-/var/tmp/shapedrop-ci-$EUID}
export PATH=$tools/bin:$PATH:/usr/sbin

# A missing Postgres must fail, not start a download.
export SHAPEDROP_PG_MIRROR=off

# Build as the release does, so that all steps share one set of compiled packages.
export CGO_ENABLED=${CGO_ENABLED:-0} GOFLAGS=-trimpath

die() {
	echo "$0: $*" >&2
	exit 1
}

have() { command -v "$1" >/dev/null; }

mkdir -p "$tools/bin"
[[ -O $tools ]] || die "$tools belongs to another user: set SHAPEDROP_CI_TOOLS"

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# apt_install PACKAGE... installs those that are missing.
apt_install() {
	local package missing=()
	for package; do
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	as_root apt-get update -qq
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# conda_install NAME VERSION installs a conda-forge package in $tools/NAME-VERSION.
conda_install() {
	local prefix=$tools/$1-$2
	[[ ! -e $prefix/.complete ]] || return 0
	have micromamba || die "micromamba is needed to install $1 $2: put it on PATH"
	rm -rf "$prefix"
	micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$1=$2"
	touch "$prefix/.complete"
}

# conda_program NAME VERSION also puts the program NAME on PATH.
conda_program() {
	conda_install "$1" "$2"
	ln -sf "$tools/$1-$2/bin/$1" "$tools/bin/$1"
}

# npm_program NAME VERSION puts an npm package's programs on PATH.
npm_program() {
	npm install --global --prefix "$tools" --no-audit --no-fund --loglevel=error "$1@$2"
}

# npm_locked FOLDER PROGRAM installs what FOLDER's lock file lists, and puts PROGRAM on PATH.
npm_locked() {
	local prefix=$tools/${1##*/}
	mkdir -p "$prefix"
	cp "$1/package.json" "$1/package-lock.json" "$prefix"
	npm ci --prefix "$prefix" --ignore-scripts --no-audit --no-fund --loglevel=error
	ln -sf "$prefix/node_modules/.bin/$2" "$tools/bin/$2"
}

# need_postgres installs the distribution's server, unless it has one.
need_postgres() {
	compgen -G '/usr/lib/postgresql/1[4-8]/bin/initdb' >/dev/null || apt_install postgresql
}

# on_postgres VERSION COMMAND... runs a command with a Postgres that step_install installed.
on_postgres() { SHAPEDROP_PG_BINDIR=$tools/postgresql-$1/bin "${@:2}"; }

# run_steps STEP... runs the calling script's function step_STEP for each. A failed
# step does not hide the later ones. Each gets a shell of its own, because bash
# ignores "set -e" in a function whose result is tested.
run_steps() {
	local step failed=() script=.ci/${0##*/}
	for step; do
		declare -F "step_$step" >/dev/null || die "no step is called $step"
	done
	if (($# == 1)); then
		"step_$1"
		return
	fi
	for step; do
		printf '\n=== %s (at %d s)\n' "$step" "$SECONDS"
		bash "$script" "$step" || failed+=("$step")
		[[ ${failed[*]} != install ]] || break
	done
	((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
	printf '\n=== all steps passed in %d s\n' "$SECONDS"
}
