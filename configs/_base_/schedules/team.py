# TEAM's recipes. A config merges one: recipes[backbone][benchmark], where data without one has UCF101's.


def recipe(benchmark, rate, per_update, tokens_at_1_shot, tokens_at_5_shots):
    queries = 6
    # The authors' loss is the mean over an episode's queries, and here it is their sum.
    summed = 5 * queries
    # The rate falls to 0.5, 0.1 and 0.01 of itself after these numbers of episodes.
    steps = {3_000: 0.5, 5_000: 0.2, 7_000: 0.1}
    read = dict(type="ReadSegments", num_frames=8, short_side=256)
    training = [dict(read, jitter=True, choices=5), dict(type="RandomCrop", size=224)]
    if benchmark in ("ucf101", "hmdb51", "kinetics100"):  # SSv2's labels depend on direction, and yours may.
        training.append(dict(type="Flip", flip_ratio=0.5))
    training.append(dict(type="RandomColour", brightness=0.5, contrast=0.5, saturation=0.5, hue=0.25, only_one=True))
    testing = [read, dict(type="CenterCrop", crop_size=224)]
    optimizer = dict(type="SGD", lr=rate / summed, weight_decay=5e-4 * summed, momentum=0.9, nesterov=True, fused=True)
    return dict(
        model=dict(head=dict(tokens=tokens_at_5_shots)),
        head_by_shot={1: dict(tokens=tokens_at_1_shot), 5: dict(tokens=tokens_at_5_shots)},
        train_dataloader=dict(dataset=dict(query=queries, episodes=10_000, pipeline=training)),
        val_dataloader=dict(dataset=dict(pipeline=testing)),
        test_dataloader=dict(dataset=dict(pipeline=testing)),
        train_cfg=dict(episodes_per_update=per_update),
        optim_wrapper=dict(type="OptimWrapper", optimizer=optimizer),
        param_scheduler=[
            dict(type="MultiStepLR", by_epoch=False, milestones=[round(episodes / per_update)], gamma=factor)
            for episodes, factor in steps.items()
        ],
    )


def table(**rows):
    for name in ("custom", "gym99", "epic_kitchens", "diving48"):
        rows[name] = rows["ucf101"]
    return {benchmark: recipe(benchmark, *row) for benchmark, row in rows.items()}


# The rate; the episodes of an update; the pattern tokens at 1 shot and at 5.
recipes = dict(
    r50=table(ucf101=(1e-3, 16, 60, 80), hmdb51=(1e-3, 16, 60, 70), kinetics100=(1e-3, 16, 60, 80)),
    vitb=table(
        ucf101=(1e-4, 4, 70, 70), hmdb51=(1e-4, 4, 50, 60), kinetics100=(1e-4, 4, 80, 80), ssv2_small=(5e-4, 4, 50, 80)
    ),
)
