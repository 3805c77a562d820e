"""What is kept between compiles, under a hash of everything that decides it.

The cache is only an aid: when it cannot be read or written, the model is simply compiled.
"""
