"""What runs on the GPU machine, on the standard library alone. See docs/gpu-kit.md."""
