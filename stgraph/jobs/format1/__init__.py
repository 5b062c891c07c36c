"""Models of format 1 as today's records. Each job's module has `migrate(tree, device)`."""
