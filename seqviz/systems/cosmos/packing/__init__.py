"""Cosmos's sequence packer."""
