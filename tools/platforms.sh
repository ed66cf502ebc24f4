#!/usr/bin/env bash
# Sets up one platform on x86-64 Linux and runs the tests there. Further arguments go to pytest.
#
#     tools/platforms.sh windows -n auto tests/runtime
#
# It needs micromamba; `windows` also needs wine, and `arm` qemu-user. PLATFORMS is where environments are kept.
set -euo pipefail
cd "$(dirname "$0")/.."
platform=${1:?name a platform: windows, arm, free-threaded, oldest or newest}
shift
home=$(realpath -m "${PLATFORMS:-.venv/platforms}/$platform")
packages=(llvmlite scipy pandas scikit-learn tqdm matplotlib pytest pytest-xdist hypothesis mpmath cloudpickle
    ipython mypy)

create() { micromamba create --quiet --yes --prefix "$home/python" --channel conda-forge "$@"; }
# Tracing tells libraries from the user's code by the name of this folder.
install() { python3 -m pip install --quiet --upgrade --no-compile --target "$home/site-packages" "$@"; }
wheels() { install --only-binary :all: "$@" "${packages[@]}"; }
own_wheels() { "$home/python/bin/python" -m pip install --quiet --only-binary :all: "$@" "${packages[@]}"; }

set_up() {
    case $platform in
    windows)
        create --platform win-64 python=3.12
        # Wine 8 cannot load the parser of later mypy.
        wheels --platform win_amd64 --python-version 3.12 colorama tzdata "mypy<2"
        rm "$home/python/DLLs/_wmi.pyd" # Wine 8 lacks a function that it calls, so SciPy's import would abort
        # It also lacks CopyFile2, which shutil can do without.
        printf '%s\n' "Z:$home/site-packages" "import _winapi; vars(_winapi).pop('CopyFile2', None)" \
            >"$home/python/Lib/site-packages/site.pth"
        wine winecfg -v win10
        ;;
    arm)
        CONDA_OVERRIDE_GLIBC=2.36 create --platform linux-aarch64 python=3.12 sysroot_linux-aarch64=2.28
        wheels --python-version 3.12 --platform=manylinux{_2_28,_2_27,2014}_aarch64
        # It is sys.executable too, so that the processes which tests start are emulated as well.
        cat >"$home/python/bin/emulated" <<SCRIPT
#!/bin/sh
exec qemu-aarch64 -cpu neoverse-n1 -L "$home/python/aarch64-conda-linux-gnu/sysroot" -0 "\$0" "$home/python/bin/python3.12" "\$@"
SCRIPT
        chmod +x "$home/python/bin/emulated"
        ;;
    free-threaded) create python-freethreading=3.14 pip && own_wheels ;;
    oldest) create python=3.11 pip && own_wheels "numpy==2.0.*" "scipy==1.15.*" "pandas==2.*" ;;
    newest) create python pip && own_wheels ;;
    *) echo "unknown platform: $platform" >&2 && return 2 ;;
    esac
}

case $platform in
windows)
    export WINEPREFIX=$home/prefix WINEDEBUG=-all WINEPATH="Z:${home//\//\\}\\python\\Library\\bin"
    export WINEDLLOVERRIDES="mscoree,mshtml=;winedbg.exe=d;ucrtbase=n,b"
    python=(wine "$home/python/python.exe")
    ;;
arm) python=("$home/python/bin/emulated") ;;
*) python=("$home/python/bin/python") ;;
esac
if [ ! -e "$home/ready" ]; then
    set_up
    [ "$platform" = windows ] || echo "$home/site-packages" >"$(echo "$home"/python/lib/python3*/site-packages | cut -d' ' -f1)/site.pth"
    touch "$home/ready"
fi
install --no-deps .
"${python[@]}" -m pytest -q -rfEs "$@" </dev/null 2>&1 | cat # Wine's console cannot use a terminal
