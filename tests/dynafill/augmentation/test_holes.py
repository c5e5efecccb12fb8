import numpy as np
import torch

from dynafill.augmentation.holes import rasterize_polygons, sample_hole_polygons, sample_shadow_polygons

SIZE = (64, 96)


def draw_holes(seed, clip_step):
    objects = sample_hole_polygons(np.random.default_rng(seed), SIZE, clip_step)
    polygons = np.concatenate(objects)
    return rasterize_polygons(torch.tensor(polygons)[None], *SIZE)[0, 0], len(polygons)


def test_polygon_covers_its_interior_and_zeros_cover_nothing():
    triangle = torch.tensor([[-0.5, -0.5], [4.0, -0.5], [-0.5, 4.0]])
    mask = rasterize_polygons(torch.stack([triangle + 1, 0 * triangle])[None], 6, 7)[0, 0]
    rows, columns = np.mgrid[:6, :7]
    np.testing.assert_array_equal(mask, (rows >= 1) & (columns >= 1) & (rows + columns <= 5))


def test_blobs_are_large_and_people_are_upright():
    holes = [draw_holes(seed, 0) for seed in range(60)]
    blob_areas = [mask.float().mean() for mask, polygon_count in holes if polygon_count == 1]
    aspect_ratios = [mask.any(1).sum() / mask.any(0).sum() for mask, polygon_count in holes if polygon_count == 6]
    assert np.median(blob_areas) > 0.08
    assert np.median(aspect_ratios) > 1.8


def test_holes_move_continuously():
    overlaps = []
    for seed in range(20):
        first, _ = draw_holes(seed, 4)
        second, _ = draw_holes(seed, 5)
        overlaps.append((first & second).sum() / (first | second).sum())
    assert 0.7 < np.median(overlaps) < 1


def test_shadow_adjoins_its_object_and_extends_below_it():
    box = np.array([[[[40, 10], [56, 10], [56, 40], [40, 40]]]], float)

    for seed in range(20):
        shadow = rasterize_polygons(torch.tensor(sample_shadow_polygons(np.random.default_rng(seed), box)), *SIZE)[0, 0]
        assert shadow[38:42, 40:57].any()
        assert shadow[40:].any()
        assert not shadow[:25].any()
