import numpy as np

from bayesqa.demo.phantom import draw_phantom


def test_phantom_is_deterministic_with_typical_volume():
    (scan, gland), (again, _), (other, _) = draw_phantom(), draw_phantom(), draw_phantom(1)
    assert np.array_equal(scan.voxels, again.voxels)
    assert not np.array_equal(scan.voxels, other.voxels)
    assert 25 < gland.volume_ml < 70
