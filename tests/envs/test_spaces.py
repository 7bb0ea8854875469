from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rltrack import InputError, Task
from rltrack.envs.actions import Actions
from rltrack.envs.spaces import Observations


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


def test_images_are_found_among_other_parts():
    space = spaces.Tuple([spaces.Discrete(3), spaces.Dict(eye=pixels(8, 9, 3)), pixels(8, 8)])
    assert Observations(space).image_parts == ((3, (8, 9, 3)), (3 + 216, (8, 8)))


NESTED = spaces.Dict(
    [
        ("units", spaces.Box(0, 9, (3, 2))),
        ("arms", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 9, (), np.float64)])),
        ("eye", pixels(8, 9, 3)),
        ("dials", spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, 5]])),
        ("flags", spaces.MultiBinary([2, 2])),
    ],
    seed=0,
)


def task_of(space):
    codec = Observations(space)
    parts = {"image_parts": codec.image_parts, "part_shapes": codec.part_shapes}
    return Task(codec.shape, "discrete", 2, **parts)


def test_arrays_and_tensors_are_flattened_as_gymnasium_does():
    codec, samples = Observations(NESTED), [NESTED.sample() for _ in range(5)]
    expected = np.float32([spaces.flatten(NESTED, obs) for obs in samples])
    np.testing.assert_array_equal([codec.encode(obs) for obs in samples], expected, strict=True)
    batches = [torch.tensor(np.array(list(map(leaf.pick, samples)))) for leaf in codec.leaves]
    np.testing.assert_array_equal(codec.encode_batch(batches, torch).numpy(), expected, strict=True)


def test_parts_are_named_and_placed_in_the_order_of_the_space():
    assert list(task_of(NESTED).parts.items()) == [
        ("units", (0, 6, (3, 2), False)),
        ("arms.0", (6, 9, (3,), False)),
        ("arms.1", (9, 10, (), False)),
        ("eye", (10, 226, (8, 9, 3), True)),
        ("dials", (226, 237, (11,), False)),
        ("flags", (237, 241, (2, 2), False)),
    ]


def test_parts_whose_names_collide_are_both_kept():
    space = spaces.Dict({"a": spaces.Dict(b=spaces.Discrete(2)), "a.b": spaces.Discrete(3)})
    assert list(task_of(space).parts) == ["a.b", "a.b_"]


@pytest.mark.parametrize("batch", [(), (4,), (2, 5), (0,)])
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_split_gives_views_in_each_parts_shape(batch, convert):
    task, obs = task_of(NESTED), NESTED.sample()
    flat = np.tile(Observations(NESTED).encode(obs), (*batch, 1))
    parts = task.split(convert(flat))
    for name, part in task.parts.items():
        assert parts[name].shape == (*batch, *part.shape)
        assert not flat.size or np.shares_memory(np.asarray(parts[name]), flat)
    for name in ("units", "eye", "flags"):
        assert (np.asarray(parts[name]) == obs[name]).all()


@pytest.mark.parametrize(
    ("space", "shape"),
    [(spaces.Box(0, 1, (4, 2)), (4, 2)), (spaces.Discrete(5), (5,)), (pixels(8, 9, 3), (3, 8, 9))],
)
def test_a_plain_observation_is_one_part(space, shape):
    task = task_of(space)
    assert task.parts["obs"].shape == shape
    assert task.split(Observations(space).blank(7))["obs"].shape == (7, *shape)
    with pytest.raises(ValueError, match="does not end in an observation's"):
        task.split(np.zeros((7, 99)))


def test_a_task_can_be_made_copied_and_changed_without_its_parts():
    task = task_of(NESTED)
    assert {Task(**asdict(task))} == {task}
    for plain in (Task((4,), "discrete", 2), replace(task, obs_shape=(4,))):
        assert plain.parts == {"obs": (0, 4, (4,), False)}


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
        (Actions, spaces.Tuple([spaces.Discrete(2)]), "Tuple"),
        (Actions, spaces.Box(0, 5, (1,), np.int64), "int64"),
        (Actions, spaces.Box(0, np.inf, (1,)), "unbounded"),
    ],
)
def test_other_spaces_are_refused_by_name(kind, space, named):
    with pytest.raises(InputError, match=named):
        kind(space)
