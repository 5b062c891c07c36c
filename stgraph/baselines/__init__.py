"""Classical methods, which every fit is scored against."""
