"""The mathematics. It knows tensors only, and runs on the device that its input is on."""
