"""One compilation from end to end: its settings, its cache, and what a failure leaves."""
