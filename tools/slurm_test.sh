#!/usr/bin/env bash
# Usage: slurm_test.sh PARTITION JOB_NAME CONFIG CHECKPOINT [flags of test.py]
# CHECKPOINT may be "" for a model that needs none. The variables are those of slurm_train.sh.
set -euo pipefail
[ $# -ge 4 ] || { echo "usage: $0 PARTITION JOB_NAME CONFIG CHECKPOINT [flags of test.py]" >&2; exit 2; }
source "$(dirname "$0")/launch.sh"
launch_slurm "$1" "$2" test.py "$3" ${4:+"$4"} "${@:5}"
