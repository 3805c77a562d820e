"""Batch inference with Ray Data, for a saved model with one input and one output.

    python examples/ray_batches.py resnet18.terrace images.npy logits.npy

The model travels to the workers as a pickle, so they need no shared disk and no compiler.
"""

import argparse
import os

import numpy as np
import ray

import terrace


class Predictor:
    def __init__(self, model: ray.ObjectRef) -> None:
        self.model: terrace.Model = ray.get(model)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {"row": batch["row"], "output": self.model(batch["input"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("model", "inputs", "outputs"):
        parser.add_argument(name)
    parser.add_argument("--workers", type=int, default=2, help="at most")
    parser.add_argument("--batch", type=int, default=32)
    arguments = parser.parse_args()

    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray.init()  # A local instance, unless RAY_ADDRESS names a cluster.
    model = terrace.load(arguments.model, threads=1)  # As many as Ray gives each worker.
    rows = [{"row": row, "input": x} for row, x in enumerate(np.load(arguments.inputs))]
    results = ray.data.from_items(rows).map_batches(
        Predictor,
        fn_constructor_args=[ray.put(model)],
        batch_size=arguments.batch,
        num_cpus=model.threads,
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=arguments.workers),
    )
    outputs = {result["row"]: result["output"] for result in results.iter_rows()}
    np.save(arguments.outputs, np.stack([outputs[row] for row in range(len(rows))]))


if __name__ == "__main__":
    main()
