#!/bin/sh
# With NETFOLD_CONTROLLER and a tenant's NETFOLD_TOKEN set, run `sbatch train.sbatch`.
#SBATCH --nodes=2 --ntasks-per-node=1 --cpus-per-task=2
export NETFOLD_JOB="$SLURM_JOB_NAME"
first=$(scontrol show hostnames | head -n 1)
MASTER=$(scontrol show node "$first" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
export MASTER
srun sh -c 'exec torchrun --nnodes="$SLURM_NNODES" --node-rank="$SLURM_NODEID" --nproc-per-node=2 \
    --master-addr="$MASTER" --master-port=$((20000 + SLURM_JOB_ID % 10000)) \
    -m netfold_lab.demo.train --steps 200'
