"""Readers, data sets and generated samples."""
