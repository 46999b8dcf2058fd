"""Bytes in and out: files local or remote, model files, and images."""
