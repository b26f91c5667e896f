"""Cosmos's sequence packer.

A config, or the tensors that `latents.pack_input_sequence` is given, becomes a list of `samples.Sample`, which holds
only shapes. `packer` places those as `segments`, with positions from `clocks`. `sequence` turns the result into the
model's tensors, and `notes` and `sensor_notes` report what is surprising about it.
"""
