"""The most probable values, where elimination cannot find them."""
