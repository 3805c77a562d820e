"""Compile ResNet18, check it against PyTorch, and time both. The weights are random."""

import statistics
import time
import timeit

import torch
import torchvision

import terrace

torch.manual_seed(0)
torch.set_grad_enabled(False)
resnet18 = torchvision.models.resnet18()
for _ in range(10):  # Fit batch norm's statistics, so that the output depends on the input.
    resnet18(torch.randn(2, 3, 224, 224))
resnet18.eval()
x = torch.randn(1, 3, 224, 224)

print("Compiling ResNet18 ...", flush=True)
started = time.perf_counter()
model = terrace.compile(resnet18, (x,), shapes={"x": ("batch", 3, 224, 224)})
print(f"{model} in {time.perf_counter() - started:.1f} s")

for batch in (1, 3, 8):
    images = torch.randn(batch, 3, 224, 224)
    expected = resnet18(images)
    error = ((model(images) - expected).abs().max() / expected.abs().max()).item()
    print(f"batch {batch}: the largest error is {error:.1e} of the largest output")
    if not error < 1e-4:
        raise SystemExit("Terrace and PyTorch disagree")

torch.set_num_threads(model.threads)
for name, engine in (("PyTorch", resnet18), ("Terrace", model)):
    seconds = statistics.median(timeit.repeat(lambda: engine(x), number=1, repeat=40))  # noqa: B023
    print(f"{name}: {1000 * seconds:.1f} ms at batch 1, with {model.threads} threads")
