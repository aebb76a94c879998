"""Migrations only add, so that the previous release keeps running during an upgrade."""
