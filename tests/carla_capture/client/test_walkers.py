import carla
import numpy as np

from carla_capture.client.walkers import PathFollower

UPDATE_INTERVAL_S = 0.5
# Along a sidewalk, across the street at x = 40, and back along the other sidewalk.
CROSSING_PATH = np.array([(20, 0, 0), (40, 0, 0), (40, 10, 0), (0, 10, 0), (0, 0, 0), (20, 0, 0)], float)


def simulate_walker(duration_s, is_blocked):
    """Return the positions [N, 2] on `CROSSING_PATH` of a walker that takes no step if `is_blocked(time_s, x_m)`."""
    follower = PathFollower(CROSSING_PATH, speed_m_s=1, update_interval_s=UPDATE_INTERVAL_S)
    positions_m = [CROSSING_PATH[0, :2]]
    for time_s in np.arange(0, duration_s, UPDATE_INTERVAL_S):
        position_m = positions_m[-1]
        control = follower.compute_control(carla.Location(*position_m.tolist(), 0))
        step_m = np.array([control.direction.x, control.direction.y]) * control.speed * UPDATE_INTERVAL_S
        next_position_m = position_m + step_m
        positions_m.append(position_m if is_blocked(time_s, next_position_m[0]) else next_position_m)
    return np.array(positions_m)


def test_walker_turns_back_at_an_obstacle():
    positions_m = simulate_walker(20, is_blocked=lambda _time_s, x_m: x_m > 25)
    assert positions_m[:, 0].max() > 24
    assert positions_m[-1, 0] < 16


def test_delayed_walker_crosses_the_street_only_where_its_path_does():
    x_m, y_m = simulate_walker(70, is_blocked=lambda time_s, _x_m: 5 < time_s < 25).T
    is_on_street = (y_m > 1) & (y_m < 9)
    assert is_on_street.any()
    assert (np.abs(x_m[is_on_street] - 20) > 19).all()
