"""A config as the arguments of `pack_input_sequence`, written out without the packer's help."""

import torch

from seqviz import cosmos

SPECIAL = {"eos_token_id": 151645, "start_of_generation": 151652, "end_of_generation": 151653}


def right_edges(frames, tcf, chunk, pad):
    times, later = [0.0], list(range(1, frames))
    for first in range(0, len(later), chunk - 2 * pad):
        run = later[first : first + chunk - 2 * pad]
        times += [frame / tcf for frame in (run[:1] * pad + run + run[-1:] * pad)[tcf - 1 :: tcf]]
    return times


def as_tensors(config, device="cpu"):
    options = dict(config.get("options", {}))
    uniae = options.pop("uniae_chunk_frames", 16), options.pop("uniae_pad_frames", 1)
    tcf, supertokens = options.get("temporal_compression_factor", 4), options.get("video_temporal_causal")
    lists = {name: [] for name in list(cosmos.GenerationDataClean.__dataclass_fields__)[2:]}
    plans, timesteps = [], []
    for sample in config["samples"]:
        vision, lidar, action, sound = (sample.get(name, {}) for name in ("vision", "lidar", "action", "sound"))
        views = vision.get("views", 1)
        for item in [*vision.get("context", []), vision] if vision else []:
            times = item.get("temporal_positions")
            if "pixels" in item:
                times = right_edges(item["pixels"][0], tcf, *uniae)
            frames, height, width = item.get("latent") or (len(times), item["pixels"][1] // 16, item["pixels"][2] // 16)
            lists["x0_tokens_vision"].append(torch.zeros(1, 2, frames * views, height, width, device=device))
            lists["num_views_per_vision_item"].append(views)
            if times:
                lists["temporal_positions_vision"].append(torch.tensor(times * views, device=device).float())
        for item in [*lidar.get("context", []), lidar] if lidar else []:
            lists["x0_tokens_lidar"].append(torch.zeros(1, 2, *item["latent"], device=device))
        for name, stream in (("vision", vision), ("lidar", lidar)):
            lists[f"num_{name}_items_per_sample"].append(len(stream.get("context", [])) + bool(stream))
            if stream or not supertokens:
                lists[f"fps_{name}"].append(stream.get("fps"))
        if weights := vision.get("control_weights"):
            lists["control_weights"].append([weight / sum(weights) for weight in weights])
        if action:
            lists["x0_tokens_action"].append(torch.zeros(action["steps"], 32, device=device))
            lists["fps_action"].append(action.get("fps"))
        if sound:
            lists["x0_tokens_sound"].append(torch.zeros(2, sound["frames"], device=device))
            lists["fps_sound"].append(sound.get("fps"))
        plans.append(
            cosmos.SequencePlan(
                *(
                    True,
                    bool(vision),
                    vision.get("condition_frames", []),
                    vision.get("share_temporal_positions", False),
                ),
                *(bool(action), action.get("condition_steps", []), action.get("start_frame_offset", 1)),
                *(bool(sound), sound.get("condition_frames", [])),
                *(vision.get("temporal_position_groups"), bool(lidar), lidar.get("condition_frames", [])),
            )
        )
        timestep = sample.get("timestep", 0.5)
        timesteps.append(timestep if isinstance(timestep, list) else [timestep])
    longest = max(map(len, timesteps))
    return {
        "sequence_plans": plans,
        "input_text_indexes": [sample["text"]["ids"] for sample in config["samples"]],
        "gen_data_clean": cosmos.GenerationDataClean(len(plans), False, **{k: v or None for k, v in lists.items()}),
        "input_timesteps": torch.tensor([row + row[-1:] * (longest - len(row)) for row in timesteps], device=device),
        "special_tokens": SPECIAL | config.get("special_tokens", {}),
        "device": device,
        **options,
    }
