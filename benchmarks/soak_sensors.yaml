# The settings of `soak.py --config` that turn every optional sensor on.
sensors: [instances, lidar]
