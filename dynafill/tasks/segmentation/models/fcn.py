"""`fcn`: torchvision's FCN-ResNet101, from which Liu, Cappelle and Ruichek (2020) take their masks."""

from torch import Tensor
from torchvision.models.segmentation import fcn_resnet101

from dynafill.nn.pretrained import FCN_RESNET_101, ImageNetNormalization
from dynafill.recording.labels import CLASSES, PEDESTRIAN, VEHICLE
from dynafill.tasks.segmentation.models.base import SegmentationModel

VOC_IDS_BY_CLASS = {
    PEDESTRIAN: [15],  # person
    VEHICLE: [2, 6, 7, 14, 19],  # bicycle, bus, car, motorbike and train
}
BACKGROUND_CLASS_ID = CLASSES.index("unlabelled")


class FcnSegmenter(SegmentationModel):
    """The pretrained network, with its Pascal VOC classes mapped to pedestrian, vehicle and background."""

    stride = 8

    def __init__(self) -> None:
        super().__init__()
        self.normalization = ImageNetNormalization()
        self.network = fcn_resnet101(weights_backbone=None)
        FCN_RESNET_101.load_into(self.network)

    def forward(self, rgb: Tensor) -> list[Tensor]:
        """Return the class probabilities [B, 13, H, W] of `rgb` [B, 3, H, W], as the only element of a list."""
        voc_probabilities = self.network(self.normalization(rgb))["out"].softmax(1)  # [B, 21, H, W]
        probabilities = voc_probabilities.new_zeros(len(rgb), len(CLASSES), *rgb.shape[-2:])
        for class_id, voc_ids in VOC_IDS_BY_CLASS.items():
            probabilities[:, class_id] = voc_probabilities[:, voc_ids].sum(1)
        probabilities[:, BACKGROUND_CLASS_ID] = 1 - probabilities.sum(1)
        return [probabilities]
