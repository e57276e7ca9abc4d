"""Actions in containers, Gymnasium's masks, and images."""

import msgspec
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from toy_simulators import Dial, task_of

from ppmarl.errors import TaskError
from ppmarl.nn.heads import make_head
from ppmarl.nn.images import ImageEncoder
from ppmarl.simulation.simulator import idle_actions, random_actions
from ppmarl.simulation.spaces import AgentSpec, describe_agent

SEEN = spaces.Box(0, 1, (1,))
leaves = st.sampled_from(
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3], [4, 2]]),
        spaces.MultiBinary(2),
        spaces.Box(2, 5, (2, 2)),
        spaces.Box(-1, 1, ()),
        spaces.Box(0, 9, (1,), np.int64),
    ]
)
action_spaces = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from([0, "a", "b"]), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=5,
)


@given(action_spaces)
def test_every_way_to_act_stays_in_any_nested_space_and_maps_back(space):
    spec, rng = describe_agent("a", SEEN, space), np.random.default_rng(0)
    assert msgspec.json.decode(msgspec.json.encode(spec), type=AgentSpec) == spec
    head, seen = make_head(spec.action), spec.blank_observations(3)
    outputs, mask = torch.randn(3, spec.action.width), torch.ones(3, spec.mask_width)
    log_std = torch.zeros(head.spread_width)
    draw = head.sample(outputs, log_std, mask, rng)
    assert [x.shape for x in head.log_prob_and_entropy(outputs, log_std, mask, draw)] == [(3,)] * 2
    inner = (head.from_draw(draw), head.greedy(outputs, mask), head.explore(outputs, mask, 1, rng))
    for numbers in (
        *(head.to_env(x).numpy() for x in inner),
        random_actions(spec, seen, rng),
        idle_actions(spec, seen),
    ):
        assert all(map(space.contains, spec.unflatten_actions(numbers)))
    space.seed(0)
    action = space.sample()
    numbers = head.to_env(head.from_env(torch.from_numpy(spec.action.numbers(action)[None])))
    [again] = spec.unflatten_actions(numbers.numpy())
    np.testing.assert_allclose(*(spaces.flatten(space, x) for x in (again, action)), atol=1e-5)


def bits(*values):
    return np.array(values, np.int8)


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (spaces.Discrete(3), bits(1, 0, 1)),
        (spaces.MultiBinary(3), bits(0, 1, 2)),
        (spaces.MultiBinary((2, 2)), bits((2, 1), (0, 2))),
        (spaces.MultiDiscrete([2, 3]), (bits(1, 0), bits(0, 1, 1))),
        (
            spaces.MultiDiscrete([[2, 3], [2, 2]]),
            ((bits(0, 1), bits(1, 0, 1)), (bits(1, 1), bits(1, 0))),
        ),
        (
            spaces.Dict(
                go=spaces.Box(1, 1 + 1e-6, (1,)),
                how=spaces.Tuple([spaces.MultiBinary(2), spaces.Discrete(3)]),
            ),
            {"go": None, "how": (bits(2, 0), bits(0, 1, 1))},
        ),
    ],
)
def test_masks_allow_just_what_gymnasium_samples(space, mask):
    def kinds(actions):
        return {tuple(spaces.flatten(space, x).round(2)) for x in actions}

    spec, rng = describe_agent("a", SEEN, space), np.random.default_rng(0)
    seen = spec.flatten_observations([[0.0]] * 80, [{"action_mask": mask}] * 80)
    space.seed(0)
    expected = kinds(space.sample(mask) for _ in range(80))
    assert kinds(spec.unflatten_actions(random_actions(spec, seen, rng))) == expected
    head, outputs = make_head(spec.action), torch.randn(80, spec.action.width)
    chosen = head.to_env(head.greedy(outputs, torch.from_numpy(seen[:, 1:])))
    assert kinds(spec.unflatten_actions(chosen.numpy())) == expected


@pytest.mark.parametrize("mask", [[[1, 0], [0, 1, 1]], [1, 0, 0, 1, 1], (1, 0, 0, 1, 1)])
def test_a_mask_may_be_lists_or_flat(mask):
    spec = describe_agent("a", SEEN, spaces.MultiDiscrete([2, 3]))
    seen = spec.flatten_observations([[0.0]], [{"action_mask": mask}])
    assert seen.tolist() == [[0, 1, 0, 0, 1, 1]]


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (spaces.Box(0, 255, (8, 8, 1), np.uint8), np.full((8, 8, 1), 0.9), "cannot hold 0.9"),
        (spaces.Box(0, 255, (2,), np.uint8), [1, 256], "cannot hold 256"),
        (spaces.Box(0, 1, (12, 12, 3)), np.zeros((3, 12, 12)), r"got \(3, 12, 12\)"),
        (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2)), r"got \(3, 2\)"),
    ],
)
def test_observations_that_would_be_garbled_are_refused(space, value, message):
    with pytest.raises(TaskError, match=message):
        describe_agent("a", space, SEEN).flatten_observations([value], [None])


@pytest.mark.parametrize(
    "shape", [(5, 4, 26), (26, 5, 4), (8, 8, 111), (111, 8, 8), (3, 10, 30), (30, 30, 30)]
)
def test_neighbouring_planes_and_cells_of_a_board_stay_apart(shape):
    [field] = describe_agent("a", spaces.Box(0, 1, shape), SEEN).arranged().observation
    boards = torch.zeros(4, *shape)
    for board, place in enumerate([(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]):
        boards[(board, *place)] = 1
    assert torch.pdist(ImageEncoder(field)(boards.flatten(1))).min() > 1e-4


@pytest.mark.parametrize("shape", [(457, 120, 3), (3, 210, 160)])
def test_a_large_picture_is_shrunk_to_what_the_network_would_average_it_to(shape):
    space = spaces.Box(0, 255, shape, np.uint8, seed=0)
    whole, picture = describe_agent("a", space, SEEN), space.sample()
    features = []
    for spec in (whole, whole.arranged()):
        torch.manual_seed(0)
        flat = torch.from_numpy(spec.flatten_observations([picture], [None]))
        features.append(ImageEncoder(spec.observation[0])(flat / 255))
    assert spec.observation_width <= 24 * 24 * 3
    torch.testing.assert_close(*features, rtol=0, atol=2e-3)


def test_a_task_follows_the_layout_that_an_older_run_stored():
    space = spaces.Box(0, 255, (200, 200, 3), np.uint8)
    task = task_of(Dial, seen=space, show=lambda _: space.low)
    stored = tuple(describe_agent(name, space, spaces.Discrete(2)) for name in "ab")
    assert task.spec.agents != stored
    task.follow([stored[0], describe_agent("b", SEEN, SEEN)])
    assert [x == y for x, y in zip(task.spec.agents, stored, strict=True)] == [True, False]
    assert task.simulator(1, 0).observe()[0][0].shape == (1, 200 * 200 * 3 + 2)
