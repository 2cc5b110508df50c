#!/usr/bin/env bash
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
# Usage: sbatch docs/slurm.sbatch RECIPE [FLAGS]. The job keeps its id when it is requeued, and so its folder.

python "$@" --out "runs/slurm-$SLURM_JOB_ID" --resume &
run=$!
# Two minutes before the time limit: let the run save, then queue again.
trap 'kill -TERM "$run"; wait "$run" || scontrol requeue "$SLURM_JOB_ID"; exit' USR1
# On pre-emption Slurm requeues by itself.
trap 'kill -TERM "$run"; wait "$run"; exit' TERM
wait "$run"
