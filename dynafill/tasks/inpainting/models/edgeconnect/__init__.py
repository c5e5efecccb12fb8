"""`edgeconnect`: the single-image model of Nazeri et al. (2019)."""
