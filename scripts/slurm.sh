#!/usr/bin/env bash
# One recipe on several nodes. Activate your environment, or run scripts/setup.sh once on a node
# with a GPU. Then, from the checkout:
#
#   sbatch scripts/slurm.sh sinkhorn_wmt14_en_de --out runs/wmt14 --data-dir /path/to/archives
#   sbatch --nodes=1 scripts/slurm.sh sinkhorn_iwslt14_de_en --out runs/iwslt14 --jobs 4
#
# The checkout and --out must be on a file system that the nodes share. Submit the same line again
# to go on after the time limit. Preparing needs no GPU: it can be done first, by --stages prepare.
#
#SBATCH --job-name=fairseq-ot
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# Slurm runs a copy of this file, so $0 says nothing of where the checkout is.
# shellcheck source=scripts/recipe.sh
source "$SLURM_SUBMIT_DIR/scripts/recipe.sh"

# One node needs no srun, each of whose steps would take all its GPUs and so make --jobs queue.
if ((SLURM_JOB_NUM_NODES == 1)); then exec fairseq-ot run "$@"; fi

# The runner stays on this node, the first. For each model it has srun start one torchrun a node.
exec fairseq-ot run "$@" --set \
  "launch.nodes=$SLURM_JOB_NUM_NODES" \
  "launch.rendezvous=$(hostname):$((20000 + SLURM_JOB_ID % 10000))" \
  "launch.prefix=[srun, --kill-on-bad-exit, --cpus-per-task=$SLURM_CPUS_PER_TASK]"
