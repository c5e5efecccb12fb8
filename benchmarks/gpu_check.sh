#!/usr/bin/env bash
# Exercises the code that only a GPU runs: Warp's CUDA kernels, mixed precision, CUDA graphs and the loader's workers.
# Usage, with the commands on PATH: benchmarks/gpu_check.sh OUTPUT_DIRECTORY
set -euo pipefail
output_directory=${1:?OUTPUT_DIRECTORY, a new directory for the results, is required}
script_directory=$(dirname "$0")
training_path=$output_directory/train.h5
test_path=$output_directory/test.h5
fast_run=$output_directory/run
paper_run=$output_directory/paper
segmenter_run=$output_directory/segment
depth_run=$output_directory/nl3a
video_path=$output_directory/clean/video.mp4

python -c 'import torch; assert torch.cuda.is_available(), "PyTorch finds no CUDA device"'
python -c 'import warp; assert warp.is_cuda_available(), "Warp finds no CUDA device"'
mkdir "$output_directory"

# Captured training steps against eager ones
(cd "$script_directory/.." && DYNAFILL_TEST_GPU=1 python -m pytest tests/dynafill/training/test_cuda_graphs.py)

# Capture
carla-capture run --sim builtin --town random:1 --max-frames 2000 --out "$training_path"
carla-capture run --sim builtin --town random:2 --max-frames 400 --out "$test_path"
carla-capture info "$training_path"
carla-capture preview "$test_path"

# Training and evaluation of fast
dynafill-train --h5 "$training_path" --model fast --max-minutes 2 --out "$fast_run"
dynafill-train --resume --max-minutes 0.5 --out "$fast_run"
dynafill-eval --run "$fast_run" --h5 "$test_path" --out "$output_directory"

# The paper's model, with predicted masks and estimated poses
python "$script_directory/paper_speed.py" "$training_path"
dynafill-train --h5 "$training_path" --model paper --max-minutes 2 --out "$paper_run"
dynafill-train --h5 "$training_path" --task segment --max-minutes 1 --out "$segmenter_run"
dynafill-eval --run "$paper_run" --h5 "$test_path" --masks "$segmenter_run" --estimate-poses

# Inference and fine-tuning. The video has no masks, so the default segmenter predicts them.
dynafill-run "$test_path" --model "$fast_run" --out "$output_directory/clean"
dynafill-run "$video_path" --model "$fast_run" --out "$output_directory/clean-video"
python "$script_directory/fast_speed.py" "$training_path" --frames 1000
dynafill-train --footage "$video_path" --max-minutes 0.5 --out "$output_directory/tuned"

# Depth completion
dynafill-train --h5 "$training_path" --model nl3a --width 64 --max-minutes 1 --out "$depth_run"
dynafill-eval --run "$depth_run" --model anchors --h5 "$test_path" --max-frames 50
python "$script_directory/propagation.py"

# ONNX
dynafill-export --model "$fast_run" --out "$output_directory/run.onnx"
