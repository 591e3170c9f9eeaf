"""The corrections and the ZLA loss. This knows tensors only, and runs on the device that its input is on."""
