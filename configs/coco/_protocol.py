# PPAL's protocol on COCO (Yang, Huang and Crowley, CVPR 2024): train2017 to val2017, from 2% to 10%.
#
# MMEngine refuses two bases that set the same key, so these settings wait under `protocol`. Each detector's file
# inherits from its stock config and from this file, and lays them over the stock ones in one line.
frozen_norm = dict(norm_cfg=dict(type="BN", requires_grad=False), norm_eval=True)
post_processing = dict(score_thr=0.05, nms=dict(iou_threshold=0.5), max_per_img=100)

protocol = dict(
    al=dict(
        data="data/coco",
        strategy="ppal",
        initial=2365,
        budget=2365,
        rounds=4,
        precision="float32",
        scoring=dict(nms_pre=3000, nms_iou=0.6, max_per_img=200, min_size=16, max_aspect=5),
    ),
    model=dict(backbone=frozen_norm, test_cfg=dict(post_processing, nms_pre=5000)),
    train_dataloader=dict(batch_size=8),  # over all GPUs
    train_cfg=dict(max_epochs=26),
    optim_wrapper=dict(
        _delete_=True,
        type="OptimWrapper",
        optimizer=dict(type="SGD", lr=0.01, momentum=0.9, weight_decay=1e-4),
        clip_grad=dict(max_norm=35, norm_type=2),
    ),
    param_scheduler=[
        dict(type="LinearLR", start_factor=0.001, by_epoch=False, end=500),
        dict(type="MultiStepLR", milestones=[20], gamma=0.1),
    ],
    auto_scale_lr=dict(enable=False, base_batch_size=8),
)
