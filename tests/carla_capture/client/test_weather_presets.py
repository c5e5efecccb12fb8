"""The weathers that can be captured."""

import carla
import pytest

from carla_capture.client.weather_presets import get_weather_parameters, is_night
from carla_capture.config import OPTIONAL_WEATHERS, WEATHERS


def test_every_preset_of_carla_can_be_captured():
    preset_names = {name for name in dir(carla.WeatherParameters) if name[0].isupper()}
    assert preset_names - {*WEATHERS, *OPTIONAL_WEATHERS} == {"Default"}


@pytest.mark.parametrize("weather", WEATHERS + OPTIONAL_WEATHERS)
def test_weather_has_no_animated_effects(weather):
    parameters = carla.WeatherParameters(**get_weather_parameters(weather))
    assert parameters.wind_intensity == parameters.precipitation == parameters.dust_storm == 0
    assert is_night(weather) == (parameters.sun_altitude_angle < 0)
    assert (parameters.fog_density > 50) == (is_night(weather) or weather.startswith("Foggy"))
