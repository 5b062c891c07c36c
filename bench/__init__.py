"""Speed and accuracy measurements. `python -m bench --help` says how to time the ops."""
