"""From the calling convention's ops to calls into the runtime, for upstream to convert."""
