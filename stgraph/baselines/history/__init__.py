"""First estimates for the gaps of series that have a history, worked out from the file itself.

A line is one channel of one series, or one known input. Arrays are `[line, step]`, in z-scores.
"""
