"""Operating system facilities: processes, signals, sockets, logs and output locks."""
