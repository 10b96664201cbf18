#!/usr/bin/env bash
# Usage: dist_train.sh CONFIG PROCESSES [flags of train.py]
# On several nodes, run it on each with NNODES, NODE_RANK, MASTER_ADDR and PORT set.
set -euo pipefail
[ $# -ge 2 ] || { echo "usage: $0 CONFIG PROCESSES [flags of train.py]" >&2; exit 2; }
source "$(dirname "$0")/launch.sh"
launch_local "$2" train.py "$1" "${@:3}"
