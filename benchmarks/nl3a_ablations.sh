#!/usr/bin/env bash
# Trains NL-3A with one setting changed at a time, for the same number of steps, and scores the runs in one report.
# Usage: [STEPS=600] [WIDTH=8] nl3a_ablations.sh TOWNS_DIRECTORY VALIDATION.h5 TEST.h5 OUTPUT_DIRECTORY
set -euo pipefail
towns_directory=${1:?TOWNS_DIRECTORY, with the recordings to train on, is required}
validation_path=${2:?VALIDATION.h5 is required}
test_path=${3:?TEST.h5 is required}
output_directory=${4:?OUTPUT_DIRECTORY is required}

TEST_FRAME_COUNT=120

# Trains the run named $1, unless it exists. $2 is a line of YAML that overrides a default.
train_ablation() {
  local run_directory=$output_directory/$1
  local config_path=$run_directory.yaml
  cat "$(dirname "$0")/depth_settings.yaml" - <<< "$2" > "$config_path"
  if [[ ! -e $run_directory ]]; then
    dynafill-train --h5 "$towns_directory"/*.h5 --val-h5 "$validation_path" --config "$config_path" \
      --model nl3a --width "${WIDTH:-8}" --max-steps "${STEPS:-600}" --out "$run_directory"
  fi
}

mkdir -p "$output_directory"
train_ablation whole ""
train_ablation other-seed "seed: 1"
train_ablation ring "neighbours: ring"
train_ablation wide "neighbours: wide"
train_ablation fixed "normalisation: fixed"
train_ablation sum "normalisation: sum"
train_ablation no-reliability "reliability: false"

run_options=()
for config_path in "$output_directory"/*.yaml; do
  run_options+=(--run "${config_path%.yaml}")
done
dynafill-eval "${run_options[@]}" --h5 "$test_path" --max-frames "$TEST_FRAME_COUNT" --out "$output_directory/scores"
