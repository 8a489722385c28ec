"""The No-U-Turn sampler, on the recorded density."""
