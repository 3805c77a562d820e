"""Finding a wrong layer: source tensors as Terrace computes them, beside a reference's."""
