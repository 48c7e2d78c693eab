"""Manifests: tables with a row for each sample, whose cells may name files."""
