"""The blocks of the three models, as reusable layers."""
