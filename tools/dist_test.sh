#!/usr/bin/env bash
# Usage: dist_test.sh CONFIG CHECKPOINT PROCESSES [flags of test.py]
# CHECKPOINT may be "" for a model that needs none. The variables are those of dist_train.sh.
set -euo pipefail
[ $# -ge 3 ] || { echo "usage: $0 CONFIG CHECKPOINT PROCESSES [flags of test.py]" >&2; exit 2; }
source "$(dirname "$0")/launch.sh"
launch_local "$3" test.py "$1" ${2:+"$2"} "${@:4}"
