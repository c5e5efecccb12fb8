"""Facilities that every package uses: errors, logging, progress, threads, files and configuration."""
