# A drive at night, from a camera that is shifted sideways and rotated, for tuning place recognition.
seed: 1
weathers: [ClearNight, WetNight, CloudyNight, MidRainyNight]
mount_m: [2.0, 1.0, 1.8]
mount_deg: [0, 0, 6]
