"""The RPC methods by topic. Each function has the name and the parameters that CARLA's client sends."""
