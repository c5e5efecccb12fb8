"""The segmentation networks. Each implements `base.SegmentationModel`, and is listed in the task's registry."""
