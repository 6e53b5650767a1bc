#!/usr/bin/env bash
# Usage: tools/dist_train.sh CONFIG N [arguments of train.py]
# N processes on this node. For several nodes, set NNODES, NODE_RANK, MASTER_ADDR and PORT.
set -eu
processes=${2:?usage: dist_train.sh CONFIG N [arguments of train.py]}

exec "${PYTHON:-python}" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" --node_rank="${NODE_RANK:-0}" --nproc_per_node="$processes" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${PORT:-29500}" \
    -- "$(dirname "$0")/train.py" "$1" --launcher pytorch "${@:3}"
