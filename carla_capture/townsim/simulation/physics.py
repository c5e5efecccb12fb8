"""Moves all vehicles, or all walkers, at once. Nothing collides: the Traffic Manager keeps the actors apart."""

import numpy as np

from carla_capture.townsim.protocol import MAX_SPEED_M_S, VEHICLE_CONTROL_DTYPE, WALKER_CONTROL_DTYPE
from carla_capture.townsim.scene.road_surface import CURB_HEIGHT_M, RoadSurface
from dynafill.recording.poses import PITCH, POSITION, ROLL, YAW

MAX_STEER_RAD = np.radians(70)
ENGINE_ACCELERATION_M_S2 = 4.0
BRAKE_DECELERATION_M_S2 = 8.0
DRAG_PER_S = 0.05
WHEELBASE_FRACTION = 0.6  # of a vehicle's length
MIN_HALF_WHEELBASE_M = 1.2
LEAN_DEG_PER_M_S2 = np.array([-0.25, 0.12])  # roll out of a turn, and pitch with the throttle
SUSPENSION_TIME_CONSTANT_S = 0.35

# The physical state of one actor.
BODY_DTYPE = np.dtype(
    [
        ("id", "u4"),
        ("is_vehicle", "?"),
        ("is_walker", "?"),
        ("is_simulated", "?"),
        ("pose", "f8", 6),  # relative to the parent, if there is one
        ("velocity", "f8", 3),  # m/s
        ("half_extent_m", "f8", 3),
        ("lean_deg", "f8", 2),  # roll and pitch on the suspension
        ("traveled_m", "f8"),  # of a walker, for its gait
        ("surface_index", "i8"),  # of the point of the `RoadSurface` nearest to a vehicle
        ("vehicle_control", VEHICLE_CONTROL_DTYPE),
        ("walker_control", WALKER_CONTROL_DTYPE),
    ]
)


def move_vehicles(vehicles: np.ndarray, surface: RoadSurface, time_step_s: float) -> None:
    """Advance `vehicles` (BODY_DTYPE, [N]) in place by `time_step_s` on `surface`.

    A vehicle is a kinematic bicycle whose origin is midway between the axles, with a sprung body.
    """
    control = vehicles["vehicle_control"]
    poses = vehicles["pose"]  # [N, 6]
    velocities = vehicles["velocity"]  # [N, 3]
    yaw_rad = np.radians(poses[:, YAW])

    velocity_x, velocity_y, _ = velocities.T
    forward_velocity = velocity_x * np.cos(yaw_rad) + velocity_y * np.sin(yaw_rad)
    previous_speed = np.copysign(np.hypot(velocity_x, velocity_y), forward_velocity)  # negative in reverse
    speed = _integrate_speed(previous_speed, control, time_step_s)

    steer_rad = _clamp_control(control["steer"], -1, 1) * MAX_STEER_RAD
    slip_rad = np.arctan(np.tan(steer_rad) / 2)
    half_wheelbase_m = np.maximum(WHEELBASE_FRACTION * vehicles["half_extent_m"][:, 0], MIN_HALF_WHEELBASE_M)
    turn_rad = speed * np.sin(slip_rad) / half_wheelbase_m * time_step_s
    course_rad = yaw_rad + slip_rad + turn_rad / 2
    velocities[:, :2] = speed[:, None] * np.column_stack([np.cos(course_rad), np.sin(course_rad)])
    poses[:, :2] += velocities[:, :2] * time_step_s
    yaw_rad = (yaw_rad + turn_rad + np.pi) % (2 * np.pi) - np.pi

    acceleration = np.column_stack([speed * turn_rad, speed - previous_speed]) / time_step_s  # [N, 2]: right, forward
    lean_error_deg = acceleration * LEAN_DEG_PER_M_S2 - vehicles["lean_deg"]
    vehicles["lean_deg"] += lean_error_deg * min(1, time_step_s / SUSPENSION_TIME_CONSTANT_S)
    lean_roll_deg, lean_pitch_deg = vehicles["lean_deg"].T

    surface_indices = surface.find_nearest_indices(poses[:, POSITION])
    vehicles["surface_index"] = surface_indices
    gradient_x, gradient_y = surface.height_gradients[surface_indices].T
    slope = gradient_x * np.cos(yaw_rad) + gradient_y * np.sin(yaw_rad)
    velocities[:, 2] = speed * slope
    poses[:, 2] = surface.get_heights_m(poses[:, POSITION], surface_indices)
    poses[:, ROLL] = lean_roll_deg
    poses[:, PITCH] = lean_pitch_deg + np.degrees(np.arctan(slope))
    poses[:, YAW] = np.degrees(yaw_rad)


def _integrate_speed(speed: np.ndarray, control: np.ndarray, time_step_s: float) -> np.ndarray:
    """Return the signed `speed` [N] after `time_step_s` of engine, drag and brakes. Brakes never reverse it."""
    direction = np.where(control["reverse"], -1, 1)
    engine_acceleration = ENGINE_ACCELERATION_M_S2 * _clamp_control(control["throttle"], 0, 1) * direction
    speed = speed + (engine_acceleration - DRAG_PER_S * speed) * time_step_s
    brake = np.maximum(_clamp_control(control["brake"], 0, 1), control["hand_brake"])
    braked_speed = np.maximum(np.abs(speed) - BRAKE_DECELERATION_M_S2 * brake * time_step_s, 0)
    return np.copysign(braked_speed, speed)


def _clamp_control(values: np.ndarray, minimum: float, maximum: float) -> np.ndarray:
    """Clamp `values`, and treat NaN, which the Traffic Manager occasionally sends, as 0."""
    return np.nan_to_num(values).clip(minimum, maximum)


def clamp_velocity(velocity: np.ndarray) -> np.ndarray:
    """Return `velocity` in m/s with each component finite and within ±MAX_SPEED_M_S."""
    return _clamp_control(velocity, -MAX_SPEED_M_S, MAX_SPEED_M_S)


def move_walkers(walkers: np.ndarray, surface: RoadSurface, time_step_s: float) -> None:
    """Advance `walkers` (BODY_DTYPE, [N]) in place by `time_step_s` on `surface`.

    A walker's origin is at half its height, as in CARLA.
    """
    control = walkers["walker_control"]
    poses = walkers["pose"]  # [N, 6]
    velocities = walkers["velocity"]  # [N, 3]
    velocities[:, :2] = clamp_velocity(control["direction"][:, :2] * control["speed"][:, None])
    poses[:, :2] += velocities[:, :2] * time_step_s

    velocity_x, velocity_y, _ = velocities.T
    step_lengths_m = np.hypot(velocity_x, velocity_y) * time_step_s
    walkers["traveled_m"] += step_lengths_m
    heading_rad = np.arctan2(velocity_y, velocity_x)
    heading_deg = np.degrees(heading_rad)
    poses[:, YAW] = np.where(step_lengths_m > 0, heading_deg, poses[:, YAW])

    half_height_m = walkers["half_extent_m"][:, 2]
    foot_positions = poses[:, POSITION].copy()
    foot_positions[:, 2] -= half_height_m
    surface_indices = surface.find_nearest_indices(foot_positions)
    curb_height_m = np.where(surface.is_on_road(foot_positions, surface_indices), 0, CURB_HEIGHT_M)
    poses[:, 2] = surface.get_heights_m(foot_positions, surface_indices) + curb_height_m + half_height_m
