# The authors' recipes for each benchmark. A config merges one: recipes[method][benchmark], or `custom` for other data.
# All use Adam with a warm-up and steps, sample frames by segments, squash them, and augment only the queries.


def recipe(method, benchmark, class_weight, start, rate, warm_up, factors, total, **head):
    """Counts are the authors' iterations, each one episode on each of their GPUs."""
    gpus, gain, per_update = 4, 1, 16
    if method == "d2st":
        gpus, gain = 2, 4
    if (method, benchmark) == ("hyrsm", "hmdb51"):
        gain, per_update = 0.5, 8
    # HyRSM trains a model for each shot. The others train at one shot, whichever is tested.
    if method == "hyrsm":
        shot, query = 5, 3
        at_other_shots = dict(training_queries_by_shot={1: 7, 5: 3})
    else:
        shot, query = 1, dict(molo=6, clipfsar=5, d2st=1)[method]
        at_other_shots = dict(fixed_training_shot=True)

    def updates(iterations):
        return round(iterations * gpus / per_update)

    steps = [
        dict(type="MultiStepLR", by_epoch=False, milestones=[updates(at)], gamma=factors[at] / before)
        for at, before in zip(factors, [1, *factors.values()], strict=False)
    ]
    augmentations = [dict(type="RandomColour", grey=0.3, brightness=0.5, contrast=0.5, saturation=0.5, hue=0.25)]
    if benchmark in ("ucf101", "hmdb51", "kinetics100"):  # SSv2's labels depend on direction, and yours may.
        augmentations.insert(0, dict(type="Flip", flip_ratio=0.5))
    read = dict(type="ReadWindow" if benchmark == "kinetics100" else "ReadSegments", num_frames=8, short_side=256)
    squash = dict(type="Squash", size=256)
    # The authors draw among all frames of a segment. The frame store holds five.
    training = [dict(read, jitter=True, choices=5), dict(squash, bilinear=True), dict(type="RandomCrop", size=224)]
    if method != "clipfsar" or benchmark == "kinetics100":
        training.append(dict(type="QueriesOnly", steps=augmentations))
    testing = [read, squash, dict(type="CenterCrop", crop_size=224)]
    return dict(
        model=dict(head=dict(head, class_weight=class_weight)),
        train_dataloader=dict(dataset=dict(shot=shot, query=query, episodes=total * gpus, pipeline=training)),
        val_dataloader=dict(dataset=dict(pipeline=testing)),
        test_dataloader=dict(dataset=dict(pipeline=testing)),
        train_cfg=dict(episodes_per_update=per_update),
        optim_wrapper=dict(
            type="OptimWrapper",
            # The authors decay by 1e-3 against `gain` times the mean loss. Here the loss is a sum over the queries.
            optimizer=dict(type="Adam", lr=rate, weight_decay=1e-3 * 5 * query / gain, fused=True),
            paramwise_cfg=dict(norm_decay_mult=0),
        ),
        param_scheduler=[
            dict(type="LinearLR", by_epoch=False, start_factor=start / rate, end=updates(warm_up) + 1),
            *steps,
        ],
        **at_other_shots,
    )


def table(method, **rows):
    for unpublished in ("custom", "demo", "gym99", "epic_kitchens", "diving48"):
        rows[unpublished] = rows["ucf101"]
    return {name: recipe(method, name, *row[:6], **dict(*row[6:])) for name, row in rows.items()}


# fmt: off
# The weight of the class loss; the first and the full rate; the warm-up; the rate's factors; the total; head options.
recipes = dict(
    hyrsm=table(
        "hyrsm",
        ucf101=(0.15, 1e-5, 5e-5, 700, {1_400: 0.5, 2_100: 0.1}, 2_500),
        hmdb51=(0.15, 1e-5, 5e-5, 300, {300: 0.5, 600: 0.1, 1_200: 0.01}, 2_000),
        kinetics100=(0.4, 5e-6, 2.2e-5, 100, {200: 0.5, 300: 0.1, 500: 0.05}, 1_200,
                     dict(scale_divisor=2048, position_amplitude=0.01)),
        ssv2_small=(0.15, 2e-5, 1e-4, 1_500, {3_000: 0.1, 6_000: 0.01}, 20_000),
        ssv2_full=(0.6, 2e-5, 1e-4, 3_000, {9_000: 0.1, 15_000: 0.01}, 40_000),
    ),
    molo=table(
        "molo",
        ucf101=(0.6, 1e-5, 5e-5, 2_000, {4_000: 0.1}, 6_000),
        hmdb51=(0.4, 1e-5, 5e-5, 500, {1_000: 0.5, 1_500: 0.1}, 2_000),
        kinetics100=(0.1, 5e-6, 2e-5, 350, {700: 0.1, 1_050: 0.01}, 5_000,
                     dict(reconstruction_weight=0.4, scale_divisor=2048, position_amplitude=0.02)),
        ssv2_small=(0.15, 2e-5, 1e-4, 1_500, {3_000: 0.1, 6_000: 0.01}, 20_000),
        ssv2_full=(0.8, 2e-5, 1e-4, 6_000, {18_000: 0.1, 30_000: 0.01}, 50_000, dict(reconstruction_weight=0.4)),
    ),
    # Published for CLIP's ResNet-50. None is for the ViT.
    clipfsar=table(
        "clipfsar",
        ucf101=(1.5, 1e-7, 2e-6, 600, {1_200: 0.1, 1_800: 0.01}, 3_000),
        hmdb51=(1.2, 1e-6, 1e-5, 700, {1_400: 0.1, 2_100: 0.01}, 5_000),
        kinetics100=(1.5, 5e-6, 1e-5, 250, {750: 0.1, 1_250: 0.01}, 5_000),
        ssv2_small=(3, 2e-5, 5e-5, 2_000, {4_000: 0.1, 6_000: 0.01}, 30_000),
        ssv2_full=(3, 1e-5, 5e-5, 4_000, {8_000: 0.1, 12_000: 0.01}, 30_000),
    ),
    d2st=table(
        "d2st",
        ucf101=(0, 1e-4, 5e-4, 120, {600: 0.1, 840: 0.05, 1_080: 0.01}, 2_400),
        hmdb51=(2.5, 2e-4, 1e-3, 150, {750: 0.5, 1_050: 0.1, 1_350: 0.05}, 3_000),
        kinetics100=(0, 1e-4, 5e-4, 150, {600: 0.1, 900: 0.05, 1_200: 0.01}, 3_000),
        ssv2_small=(0.5, 2e-4, 1e-3, 2_000, {8_000: 0.1, 12_000: 0.05, 16_000: 0.01}, 40_000),
        ssv2_full=(2, 2e-4, 1e-3, 6_000, {24_000: 0.5, 36_000: 0.1, 48_000: 0.05}, 120_000),
    ),
    d2st_r50=table(
        "d2st",
        ucf101=(1.5, 4e-4, 2e-3, 400, {800: 0.5, 2_000: 0.1, 3_200: 0.05}, 8_000),
        hmdb51=(2, 4e-4, 2e-3, 400, {1_600: 0.1, 2_400: 0.05, 3_200: 0.01}, 8_000),
        kinetics100=(1.5, 4e-4, 2e-3, 500, {1_000: 0.1, 2_500: 0.05, 4_000: 0.01}, 10_000),
        ssv2_small=(0.5, 4e-4, 2e-3, 2_000, {8_000: 0.1, 12_000: 0.05, 16_000: 0.01}, 40_000),
        ssv2_full=(1, 4e-4, 2e-3, 6_000, {24_000: 0.5, 36_000: 0.1, 48_000: 0.05}, 120_000),
    ),
)
# fmt: on
