"""CPU milliseconds for one image through ResNet-18 in fp32, by each way of convolving."""

import time
from contextlib import nullcontext

import torch
import torchvision
from processes import print_row

from shiftkit.engine.device import tuned_and_repeatable
from shiftkit.engine.winograd import Winograd

WAYS = {
    "torch's default": (torch.contiguous_format, nullcontext),
    "channels-last": (torch.channels_last, nullcontext),
    "channels-last, Winograd": (torch.channels_last, Winograd),
}


def milliseconds(layout, mode, training):
    """Of the second batch."""
    network = torchvision.models.resnet18().to(memory_format=layout).train(training)
    images = torch.rand(64, 3, 112, 112).contiguous(memory_format=layout)
    for _ in range(2):
        started = time.process_time()
        with torch.set_grad_enabled(training), mode():
            total = network(images).sum()
        if training:
            total.backward()
    return f"{1000 * (time.process_time() - started) / len(images):.1f}"


if __name__ == "__main__":
    print_row("Convolutions", "Forward", "Forward and backward", header=True)
    with tuned_and_repeatable(torch.device("cpu")):
        for name, way in WAYS.items():
            print_row(name, milliseconds(*way, False), milliseconds(*way, True))
