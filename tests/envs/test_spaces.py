import numpy as np
import pytest
from gymnasium import spaces

from rltrack import InputError
from rltrack.envs.spaces import Actions, Observations


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("space", "obs", "encoded"),
    [
        (spaces.Box(0, 9, (2, 2), np.float64), np.array([[1, 2], [3, 4]]), [1, 2, 3, 4]),
        (spaces.Box(0, 9, ()), np.array(3), [3]),
        (spaces.Discrete(3, start=5), 6, [0, 1, 0]),
        (spaces.MultiDiscrete([2, 3]), np.array([1, 0]), [0, 1, 1, 0, 0]),
        (spaces.MultiBinary(3), np.int8([1, 0, 1]), [1, 0, 1]),
        (spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 9, (1,))]), (1, [7]), [0, 1, 7]),
        (
            spaces.Dict(a=spaces.Box(0, 9, (1,)), b=spaces.Dict(c=spaces.Discrete(2))),
            {"b": {"c": 0}, "a": [7]},
            [7, 1, 0],
        ),
        (pixels(2, 2), np.uint8([[1, 2], [3, 4]]), [1, 2, 3, 4]),
    ],
)
def test_observations_become_vectors(space, obs, encoded):
    observations = Observations(space)
    assert observations.shape == (len(encoded),)
    np.testing.assert_array_equal(observations.encode(obs), np.float32(encoded), strict=True)


@pytest.mark.parametrize(
    ("shape", "planes"),
    [
        ((8, 9), lambda image: [image]),
        ((8, 9, 3), lambda image: [image[..., c] for c in range(3)]),
        ((4, 8, 9), list),
        ((2, 8, 9, 3), lambda stack: [frame[..., c] for frame in stack for c in range(3)]),
        ((2, 3, 8, 9), lambda stack: [plane for frame in stack for plane in frame]),
    ],
)
def test_images_stay_bytes_with_channels_first(shape, planes):
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    observations = Observations(pixels(*shape))
    encoded = observations.encode(image)
    np.testing.assert_array_equal(encoded, np.array(planes(image)), strict=True)
    assert encoded.shape == observations.shape
    assert not np.shares_memory(encoded, image)


def test_images_are_found_among_other_parts():
    space = spaces.Tuple([spaces.Discrete(3), spaces.Dict(eye=pixels(8, 9, 3)), pixels(8, 8)])
    assert Observations(space).image_parts == ((3, (8, 9, 3)), (3 + 216, (8, 8)))


def test_discrete_actions_keep_their_start():
    assert [Actions(spaces.Discrete(3, start=-1)).decode(n) for n in range(3)] == [-1, 0, 1]


def test_box_actions_reach_uneven_bounds_in_their_shape():
    space = spaces.Box(np.float32([[-3, 0], [0.1, 5]]), np.float32([[-1, 10], [0.7, 5]]))
    decode = Actions(space).decode
    np.testing.assert_array_equal(decode(-np.ones(4, np.float32)), space.low, strict=True)
    assert decode(np.ones(4, np.float32)) in space
    np.testing.assert_allclose(decode(np.float32([1, 0.5, 0, 0])), [[-1, 7.5], [0.4, 5]], 1e-6)


@pytest.mark.parametrize(
    ("kind", "space", "named"),
    [
        (Observations, spaces.Text(5), "Text"),
        (Observations, spaces.Dict(a=spaces.Sequence(spaces.Discrete(2))), "Sequence"),
        (Actions, spaces.MultiDiscrete([2, 2]), "MultiDiscrete"),
        (Actions, spaces.Tuple([spaces.Discrete(2)]), "Tuple"),
        (Actions, spaces.Box(0, 5, (1,), np.int64), "int64"),
        (Actions, spaces.Box(0, np.inf, (1,)), "unbounded"),
    ],
)
def test_other_spaces_are_refused_by_name(kind, space, named):
    with pytest.raises(InputError, match=named):
        kind(space)
