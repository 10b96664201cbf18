#!/usr/bin/env bash
# Usage: slurm_train.sh PARTITION JOB_NAME CONFIG [flags of train.py]
# Reads GPUS, GPUS_PER_NODE, CPUS_PER_TASK and SRUN_ARGS.
set -euo pipefail
[ $# -ge 3 ] || { echo "usage: $0 PARTITION JOB_NAME CONFIG [flags of train.py]" >&2; exit 2; }
source "$(dirname "$0")/launch.sh"
launch_slurm "$1" "$2" train.py "${@:3}"
