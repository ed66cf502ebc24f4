#!/bin/sh
# Runs the tests on the oldest and the newest supported Python and NumPy, with code for SSE2 only, and
# through the portable entry. Arguments go to pytest.
#
#     OLDEST=python3.11 NEWEST=python3.14 tools/portability.sh -n auto
#
# ENVIRONMENTS is where the two virtual environments are kept; the interpreters are needed only to make them.
# RUNS picks among "oldest newest baseline-cpu portable-entry".
set -eu
cd "$(dirname "$0")/.."
environments=${ENVIRONMENTS:-.venv/portability}

prepare() { # name, interpreter, requirement
    [ -e "$environments/$1/.ready" ] && return
    "$2" -m venv "$environments/$1"
    "$environments/$1/bin/python" -m pip install --quiet --editable ".[test]" "$3"
    touch "$environments/$1/.ready"
}

prepare oldest "${OLDEST:-python3.11}" "numpy==2.0.*"
prepare newest "${NEWEST:-python3.14}" "numpy<3"

failed=
for run in ${RUNS-oldest newest baseline-cpu portable-entry}; do
    case $run in
    oldest | newest) python=$environments/$run/bin/python option= ;;
    *) python=$environments/newest/bin/python option=--$run ;;
    esac
    "$python" -c "import sys, numpy; print('== $run: Python', sys.version.split()[0], 'NumPy', numpy.__version__)"
    "$python" -m pytest -q $option "$@" || failed="$failed $run"
done
[ -z "$failed" ] || { echo "failed:$failed"; exit 1; }
