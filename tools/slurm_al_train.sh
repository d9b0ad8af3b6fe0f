#!/usr/bin/env bash
# Run an experiment under Slurm: one task a node, each of which starts one rank a GPU.
#
#   [GPUS=8] [GPUS_PER_NODE=8] [CPUS_PER_GPU=5] [SRUN_ARGS=...] \
#     tools/slurm_al_train.sh PARTITION JOB_NAME CONFIG WORK_DIR [arguments of `ppal run`]
#
# After a time limit or a pre-emption, run the same command again.
set -euo pipefail
if [ $# -lt 4 ]; then
  echo "usage: $0 PARTITION JOB_NAME CONFIG WORK_DIR [arguments of \`ppal run\`]" >&2
  exit 2
fi
partition=$1 job=$2 config=$3 work_dir=$4
shift 4
gpus=${GPUS:-8}
per_node=${GPUS_PER_NODE:-$((gpus < 8 ? gpus : 8))}
if ((gpus % per_node)); then
  echo "GPUS=$gpus must be a multiple of GPUS_PER_NODE=$per_node" >&2
  exit 2
fi
nodes=$((gpus / per_node))

# This part runs on each node, where Slurm has set its variables. The port comes from the job's id, so that two jobs
# on one node do not meet.
# shellcheck disable=SC2016
on_node='
  hosts=$(scontrol show hostnames "$SLURM_STEP_NODELIST")
  export NNODES=$SLURM_STEP_NUM_NODES NODE_RANK=$SLURM_NODEID MASTER_ADDR=${hosts%%[[:space:]]*}
  export PORT=${PORT:-$((20000 + SLURM_JOB_ID % 10000))}
  exec bash "$@"'
read -ra more <<< "${SRUN_ARGS:-}"
exec srun --partition "$partition" --job-name "$job" --nodes "$nodes" --ntasks "$nodes" --ntasks-per-node 1 \
  --gres "gpu:$per_node" --cpus-per-task "$((${CPUS_PER_GPU:-5} * per_node))" --kill-on-bad-exit=1 ${more[@]+"${more[@]}"} \
  bash -c "$on_node" on_node "$(cd "$(dirname "$0")" && pwd)/dist_al_train.sh" "$config" "$per_node" \
  --work-dir "$work_dir" "$@"
