#!/usr/bin/env bash
# Usage: tools/dist_test.sh CONFIG CHECKPOINT N [arguments of test.py]
# N processes on this node. For several nodes, set NNODES, NODE_RANK, MASTER_ADDR and PORT.
set -eu
processes=${3:?usage: dist_test.sh CONFIG CHECKPOINT N [arguments of test.py]}

exec "${PYTHON:-python}" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" --node_rank="${NODE_RANK:-0}" --nproc_per_node="$processes" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${PORT:-29500}" \
    -- "$(dirname "$0")/test.py" "$1" "$2" --launcher pytorch "${@:4}"
