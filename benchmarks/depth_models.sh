#!/usr/bin/env bash
# Trains every depth completion model on the same batches for the same number of steps, and scores them in one report.
# The same command resumes an interrupted comparison.
# Usage: [STEPS=1300] [WIDTH=8] [MODELS="nl3a cspn"] depth_models.sh TOWNS_DIRECTORY VALIDATION.h5 TEST.h5 OUTPUT_DIRECTORY
set -euo pipefail
towns_directory=${1:?TOWNS_DIRECTORY, with the recordings to train on, is required}
validation_path=${2:?VALIDATION.h5 is required}
test_path=${3:?TEST.h5 is required}
output_directory=${4:?OUTPUT_DIRECTORY is required}

ALL_MODELS=(
  sparseconv nconv pncnn early sparse-to-dense sequential late deep guidenet rignet msg-chn deeplidar acmnet fcfr-net
  twise cspn cspn++ dspn nlspn dyspn nl3a penet semattnet anchors
)
FIXED_WIDTH_MODELS=" sparseconv nconv anchors "
TEST_FRAME_COUNT=120
config_path=$(dirname "$0")/depth_settings.yaml
step_count=${STEPS:-1300}
width=${WIDTH:-8}
read -ra models <<< "${MODELS:-${ALL_MODELS[*]}}"

runs_directory=$output_directory/$step_count-steps-width-$width
run_options=()
for model in "${models[@]}"; do
  run_directory=$runs_directory/$model
  run_options+=(--run "$run_directory")
  if [[ -e $run_directory.finished ]]; then
    continue
  fi
  options=(--h5 "$towns_directory"/*.h5 --val-h5 "$validation_path" --model "$model" --config "$config_path")
  options+=(--max-steps "$step_count")
  if [[ -e $run_directory/run.json ]]; then
    options=(--resume)
  elif [[ $FIXED_WIDTH_MODELS != *" $model "* ]]; then
    options+=(--width "$width")
  fi
  dynafill-train "${options[@]}" --out "$run_directory"
  touch "$run_directory.finished"
done
dynafill-eval "${run_options[@]}" --h5 "$test_path" --max-frames "$TEST_FRAME_COUNT" --out "$runs_directory/scores"
