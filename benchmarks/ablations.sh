#!/usr/bin/env bash
# Trains the paper's ablations A to F, and scores them in one report. A second call resumes the runs.
# Usage, with the commands on PATH: benchmarks/ablations.sh TRAIN.h5 TEST.h5 OUTPUT_DIRECTORY [options of dynafill-train]
# STEPS is the budget of all four stages; without it, each stage stops early. EVAL_ARGS holds options of dynafill-eval.
set -euo pipefail
training_path=${1:?TRAIN.h5, the recording to train on, is required}
test_path=${2:?TEST.h5, the recording to score on, is required}
output_directory=${3:?OUTPUT_DIRECTORY is required}
shift 3
read -ra evaluation_options <<< "${EVAL_ARGS---metrics all}"

ABLATIONS=(F E D C B A) # F is first, because only it needs a download, which may fail.
# An ablation that lacks a stage omits that stage's steps, so each stage is equally long in all ablations.
declare -A STEP_PERCENTAGES=([A]=40 [B]=70 [C]=70 [D]=100 [E]=100 [F]=100)

run_options=()
for ablation in "${ABLATIONS[@]}"; do
  run_directory=$output_directory/$ablation
  training_options=(--h5 "$training_path" --ablation "$ablation" --out "$run_directory" "$@")
  if [[ -n ${STEPS-} ]]; then
    training_options+=(--max-steps $((STEPS * ${STEP_PERCENTAGES[$ablation]} / 100)))
  fi
  if [[ -e $run_directory/run.json ]]; then
    training_options+=(--resume)
  fi
  dynafill-train "${training_options[@]}"
  run_options+=("--run=$run_directory")
done
dynafill-eval "${run_options[@]}" --h5 "$test_path" --out "$output_directory" "${evaluation_options[@]}"
