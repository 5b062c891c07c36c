"""The default's network: a learned correction to a classical estimate."""
