"""The parameters of each weather that can be captured."""

import carla

# Two servers cannot keep these equal: wind sways the trees, and raindrops and dust are animated over the image.
DISABLED_PARAMETERS = {"wind_intensity": 0.0, "precipitation": 0.0, "dust_storm": 0.0}

# CARLA has no preset with fog by day. These are its cloudy ones, with the fog of its nights.
FOG_BASE_PRESETS = {"FoggyNoon": "CloudyNoon", "FoggySunset": "CloudySunset"}
FOG_DENSITY = 60.0


def get_weather_parameters(weather: str) -> dict[str, float]:
    """Return the fields of `carla.WeatherParameters` for the preset named `weather`, with `DISABLED_PARAMETERS`."""
    preset = getattr(carla.WeatherParameters, FOG_BASE_PRESETS.get(weather, weather))
    attributes = {name: getattr(preset, name) for name in dir(preset)}
    parameters = {name: value for name, value in attributes.items() if isinstance(value, float)}
    if weather in FOG_BASE_PRESETS:
        parameters["fog_density"] = FOG_DENSITY
    return {name: DISABLED_PARAMETERS.get(name, value) for name, value in parameters.items()}


def is_night(weather: str) -> bool:
    """Return whether the sun is below the horizon in the preset named `weather`."""
    return weather.endswith("Night")
