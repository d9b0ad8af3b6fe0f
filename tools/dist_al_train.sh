#!/usr/bin/env bash
# Run an experiment on several GPUs, or on CPU processes where there are none.
#
#   tools/dist_al_train.sh CONFIG GPUS [arguments of `ppal run`]
#
# On several nodes, run it on each with NNODES, NODE_RANK, MASTER_ADDR and, if 29500 is taken, PORT. All nodes must see
# the same data and work folder.
set -euo pipefail
if [ $# -lt 2 ] || ! [[ $2 =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: $0 CONFIG GPUS [arguments of \`ppal run\`]" >&2
  exit 2
fi
config=$1 gpus=$2
shift 2

if [ "${NNODES:-1}" -gt 1 ]; then
  meeting=(--nnodes "$NNODES" --node-rank "${NODE_RANK:?must be set}" --master-addr "${MASTER_ADDR:?must be set}"
           --master-port "${PORT:-29500}")
else
  meeting=(--rdzv-backend c10d --rdzv-endpoint "127.0.0.1:${PORT:-0}" --local-addr 127.0.0.1)  # port 0: any free one
fi
exec "${PYTHON:-python}" -m torch.distributed.run "${meeting[@]}" --nproc-per-node "$gpus" \
  "$(dirname "$0")/al_train.py" "$config" "$@"
