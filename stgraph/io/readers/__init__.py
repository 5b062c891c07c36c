"""From files, DataFrames and arrays to `SensorData`. `read.py` is the way in."""
