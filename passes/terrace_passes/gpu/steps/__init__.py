"""The kinds of step. Each has a schedule, which an attribute records, and an emitter."""
