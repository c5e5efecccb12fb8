"""Runs one Python workload of bench.py on the files in the working directory: workload.py NAME [ARGUMENT]

It prints a JSON object. A call has `calls_s`, the seconds spent in its calls. The peer of a command is timed as a
process, and has `omitted_s`, the estimated seconds of the inputs that it has not processed.
"""

import json
import sys
from collections.abc import Callable

from common import MS_PER_S
from suite import api_calls, peer_calls, peer_commands, peer_model_commands, peer_planning

CALLS: dict[str, Callable[[], list[float]]] = {
    "paired-dataset": api_calls.time_paired_dataset,
    "inpainter": api_calls.time_inpainter,
    "segmenter": api_calls.time_segmenter,
    "completer": api_calls.time_completer,
    "localizer": api_calls.time_localizer,
    "exported-files": peer_calls.time_exported_files,
    "released-inpainter": peer_calls.time_released_inpainter,
    "transformers-segmenter": peer_calls.time_transformers_segmenter,
    "nlspn": peer_calls.time_nlspn,
    "dino-search": peer_calls.time_dino_search,
}
COMMAND_PEERS: dict[str, Callable[[], float | None]] = {
    "plan-route": peer_planning.plan_route,
    "count-classes": peer_commands.count_classes,
    "read-recording": peer_commands.read_recording,
    "copy-recording": peer_commands.copy_recording,
    "import-frames": peer_commands.import_frames,
    "export-frames": peer_commands.export_frames,
    "write-preview": peer_commands.write_preview,
    "train-released-network": peer_model_commands.train_released_network,
    "score-frames": peer_model_commands.score_frames,
    "inpaint-frames": peer_model_commands.inpaint_frames,
    "complete-depth-files": peer_model_commands.complete_depth_files,
    "localize-frames": peer_model_commands.localize_frames,
    "export-network": peer_model_commands.export_network,
}


def main() -> None:
    """Run the workload that the command line names. Importing click would add to the measured start-up."""
    name = " ".join(sys.argv[1:2])
    if name in CALLS:
        times_s = {"calls_s": sum(CALLS[name]()) / MS_PER_S}
    elif name in COMMAND_PEERS:
        times_s = {"omitted_s": COMMAND_PEERS[name]() or 0}
    else:
        sys.exit(f"NAME must be one of {', '.join([*CALLS, *COMMAND_PEERS])}, got {name!r}")
    print(json.dumps(times_s))


if __name__ == "__main__":
    main()
