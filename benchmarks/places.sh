#!/usr/bin/env bash
# Reproduces DynaFill's Table V and Liu et al.'s Table 2, with each removal method.
# Usage: [PART=same|other] [DESCRIPTOR=dino] places.sh DRIVE.h5 OTHER_DRIVE.h5 EDGECONNECT_RUN OUTPUT_DIRECTORY
# The queries come from the database's own drive (same) or from the other drive (other). By default, both parts run.
set -euo pipefail
drive_path=${1:?DRIVE.h5, the database, is required}
other_drive_path=${2:?OTHER_DRIVE.h5 is required}
edgeconnect_run=${3:?EDGECONNECT_RUN is required}
output_directory=${4:?OUTPUT_DIRECTORY is required}

removal_options=()
for removal in fast fast:hole "$edgeconnect_run" telea drop static; do
  removal_options+=(--removal "$removal")
done

if [[ ${PART:-same} == same ]]; then
  dynafill-localize --database "$drive_path" --queries "$drive_path" --query-step 3 --no-refine \
    --descriptor densevlad-paper "${removal_options[@]}" --out "$output_directory/same"
fi

if [[ ${PART:-other} == other ]]; then
  dynafill-localize --database "$drive_path" --database-step 8 --queries "$other_drive_path" --query-step 16 \
    --descriptor "${DESCRIPTOR:-dino}" "${removal_options[@]}" --out "$output_directory/other"
fi
