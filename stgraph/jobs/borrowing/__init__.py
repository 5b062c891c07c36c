"""Cold start and gap filling: the jobs that borrow from related series."""
