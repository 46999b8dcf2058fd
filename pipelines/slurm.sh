#!/usr/bin/env bash
# Four steps, each after the other: an array of PARTS tasks for the models; a job that does what they
# left, and selects; an array without GPUs that writes the output; a job that puts it in place.
#   pipelines/slurm.sh PARTS INPUT... -o RUN [FLAGS]
# sbatch's own variables (SBATCH_PARTITION, SBATCH_GRES, SBATCH_TIMELIMIT) override what follows.
# A task that can't use its GPU fails at once, and says why. For CPUs, give --device cpu.
#SBATCH --job-name=capfilt
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

# Prints the value of -o among its arguments.
run_directory() {
    while (($#)); do
        case $1 in
            -o | --output) printf %s "$2" && return ;;
            --output=*) printf %s "${1#*=}" && return ;;
            -o*) printf %s "${1#-o}" && return ;;
        esac
        shift
    done
}

# capfilt refuses a second --device, so cuda is given only if the user named none.
capfilt_run() {
    [[ " $* " =~ \ --device[\ =] ]] || set -- --device cuda "$@"
    exec capfilt run "$@"
}

case ${1:-} in
    task) capfilt_run "${@:3}" --part "$SLURM_ARRAY_TASK_ID/$2" ;;
    select)
        (capfilt_run "${@:2}" --part 1/1) || true # A failed shard stops no other.
        exec capfilt select "$(run_directory "${@:2}")"
        ;;
    export)
        exec capfilt export "$(run_directory "${@:3}")" \
            --part "$SLURM_ARRAY_TASK_ID/$2" --workers "${SLURM_CPUS_PER_TASK:-1}"
        ;;
    finish) capfilt_run "${@:2}" ;;
    "" | *[!0-9]*) echo "usage: $0 PARTS INPUT... -o RUN [FLAGS]" >&2 && exit 2 ;;
esac

capfilt plan "${@:2}" # A mistake in the inputs or flags shows now, not after the queue.
gpu="--gres=${SBATCH_GRES:-gpu:1}"
[[ " $* " =~ \ --device[\ =]cpu\  ]] && gpu=--gres=none
unset SBATCH_GRES
job=$(sbatch --parsable "$gpu" "--array=1-$1" "$0" task "$@")
job=$(sbatch --parsable "$gpu" "--dependency=afterany:${job%%;*}" "$0" select "${@:2}")
job=$(sbatch --parsable "--dependency=afterany:${job%%;*}" "--array=1-$1" "$0" export "$@")
sbatch "$gpu" "--dependency=afterany:${job%%;*}" "$0" finish "${@:2}"
