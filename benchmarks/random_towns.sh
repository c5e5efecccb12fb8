#!/usr/bin/env bash
# Captures the included models' training data. Each DRIVE_NUMBER gives 16 random towns, each with its own scenery,
# camera and traffic density. The default, 1 to 5, gives 80 towns.
# Usage: random_towns.sh OUTPUT_DIRECTORY [DRIVE_NUMBER...]
set -euo pipefail
output_directory=${1:?OUTPUT_DIRECTORY is required}

drive_numbers=${*:2}

DEFAULT_FRAME_COUNT=160
FRAME_COUNTS=([1]=640) # by drive number
SEQUENCE_FRAME_COUNT=80

# Columns: id, field of view in degrees, camera height in meters, vehicles per km, walkers per km.
SETUPS=(
  "00 90 1.8 16 20"
  "01 90 1.8 30 40"
  "02 70 1.4 24 60"
  "03 100 2.2 24 20"
  "04 90 1.6 12 30"
  "05 55 1.6 20 40"
  "06 90 1.8 24 10"
  "07 80 2.0 36 30"
  "08 110 1.5 20 60"
  "09 90 1.8 20 20"
  "10 62 1.2 16 70"
  "11 90 2.4 30 20"
  "12 84 1.7 10 50"
  "13 96 1.9 26 30"
  "14 90 1.8 18 25"
  "15 76 1.5 28 15"
)

mkdir -p "$output_directory"
for setup in "${SETUPS[@]}"; do
  read -r setup_id fov_deg height_m vehicles_per_km walkers_per_km <<< "$setup"
  for drive_number in ${drive_numbers:-1 2 3 4 5}; do
    seed=$drive_number$setup_id
    config_path=$output_directory/$seed.yaml
    cat > "$config_path" << CONFIG
fov_deg: $fov_deg
mount_m: [2.0, 0, $height_m]
vehicles_per_km: $vehicles_per_km
walkers_per_km: $walkers_per_km
sequence_frames: $SEQUENCE_FRAME_COUNT
seed: $seed
scenery: $seed
CONFIG
    frame_count=${FRAME_COUNTS[drive_number]:-$DEFAULT_FRAME_COUNT}
    carla-capture run --sim builtin --town "random:$seed" --max-frames "$frame_count" \
      --config "$config_path" --out "$output_directory/$seed.h5"
  done
done
