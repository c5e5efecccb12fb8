"""Place recognition and camera localization, with dynamic objects removed first."""
