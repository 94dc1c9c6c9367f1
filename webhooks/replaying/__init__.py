"""Carrying out a replay."""
