"""What the build records about itself; CMake writes the module."""

TORCH_VERSION: str
