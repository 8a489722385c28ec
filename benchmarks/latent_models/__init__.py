"""The programs that the suite `latent` times. Each reads `train.csv` in a folder, and writes `out.npz` there."""
