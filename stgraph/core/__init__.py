"""The engine under the four jobs: fit, blend, calibrate, evaluate and save."""
