"""What cold start and gap filling share: the database, its windows, and training on them."""
