import numpy as np

from carla_capture.townsim.faults.image_defects import TAG_CHANNEL, cull_revealed_objects
from carla_capture.townsim.render.image_passes import TAG_IMAGE
from dynafill.recording.labels import Tag


def test_only_an_object_that_was_entirely_occluded_is_culled():
    images = np.zeros((3, 16, 16, 4), np.uint8)
    tags = images[TAG_IMAGE, ..., TAG_CHANNEL]
    tags[4:8, 2] = Tag.POLE
    tags[0:8, 6] = Tag.POLE
    was_traffic = np.zeros((16, 16), bool)
    was_traffic[3:] = True
    cull_revealed_objects(images, was_traffic)
    assert (tags[4:8, 2] == Tag.SKY).all()
    assert (tags[0:8, 6] == Tag.POLE).all()
