"""Answering Prometheus' remote read."""
