"""The autotuner: timing other schedules in the whole model, and keeping the faster ones."""
