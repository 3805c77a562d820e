"""A thin layer over the bindings that lets the building of loops and arithmetic read like both."""
