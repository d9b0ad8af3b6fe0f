# PPAL's protocol on VOC, where it differs from COCO's: 07+12 trainval to 07 test, from 5% to 20%.
voc_post_processing = dict(score_thr=0.01, nms=dict(iou_threshold=0.4))
voc_dataset = dict(type="VOCDataset")
voc_resize = dict(type="Resize", scale=(1000, 600), keep_ratio=True)

voc_protocol = dict(
    al=dict(
        data="data/VOCdevkit",
        strategy="ppal",
        initial=827,
        budget=414,
        rounds=6,
        metric="voc07",
        scoring=dict(nms_iou=0.5),
    ),
    model=dict(bbox_head=dict(num_classes=20, loss_cls=dict(gamma=1.5)), test_cfg=voc_post_processing),
    train_dataloader=dict(
        dataset=dict(
            voc_dataset,
            pipeline=[
                dict(type="LoadImageFromFile"),
                dict(type="LoadAnnotations", with_bbox=True),
                voc_resize,
                dict(type="RandomFlip", prob=0.5),
                dict(type="PackDetInputs"),
            ],
        )
    ),
    val_dataloader=dict(
        dataset=dict(
            voc_dataset,
            pipeline=[
                dict(type="LoadImageFromFile"),
                voc_resize,
                dict(type="PackDetInputs", meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")),
            ],
        )
    ),
    optim_wrapper=dict(optimizer=dict(lr=0.002)),
)
