"""Importers, which say what each op of a source model means in the `terrace` dialect."""
