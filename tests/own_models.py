"""A user's own classifiers and photos, and the pipeline that they serve them with."""

import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision import transforms

ORDER = ["post", "bar", "box"]  # not the order that they sort in
MEAN, STD = (0.3, 0.5, 0.4), (0.2, 0.3, 0.25)
PREPARED = {
    "image_size": 32,
    "resize_to": 40,
    "interpolation": "bilinear",
    "mean": MEAN,
    "std": STD,
}
TINY = {"arch": "test_resnet", "classes": ORDER} | PREPARED
TINY_FLAGS = ["--arch", "test_resnet", "--classes", "post,bar,box", "--image-size", "32"]
TINY_FLAGS += ["--resize-to", "40", "--interpolation", "bilinear"]
TINY_FLAGS += ["--mean", "0.3,0.5,0.4", "--std", "0.2,0.3,0.25"]
PIPELINE = transforms.Compose(
    [
        transforms.Resize(40),
        transforms.CenterCrop(32),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
    ]
)
BRIEFLY = {"recipe": "shot", "set": {"stages.adapt": {"epochs": 1, "batch_size": 8}}}


class Own(nn.Module):
    """As people write them, with a `view` and with something after the last layer."""

    def __init__(self, outputs=3, end=lambda logits: logits.log_softmax(1), channels=3):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(channels, 4, 8, 8), nn.BatchNorm2d(4), nn.ReLU())
        self.out = nn.Linear(64, outputs)
        self.end = end

    def forward(self, images):
        return self.end(self.out(self.body(images).view(images.size(0), -1)))


def write_photos(folder):
    """Colourful images of several shapes, in class folders."""
    random = np.random.default_rng(0)
    for number in range(12):
        blobs = Image.fromarray(random.integers(0, 256, (4, 5, 3), dtype=np.uint8))
        (folder / ORDER[number % 3]).mkdir(exist_ok=True)
        size = [(90, 60), (50, 77), (64, 64), (331, 240)][number % 4]
        blobs.resize(size).save(folder / ORDER[number % 3] / f"{number}.png")
    return folder


def pixels(photos, pipeline=PIPELINE):
    return torch.stack([pipeline(Image.open(path)) for path in sorted(photos.glob("*/*.png"))])


def lively(network, images):
    """Gives a new network answers that differ from image to image, as training would."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.uniform_(layer.weight, 0.5, 1.5)
    last = [each for each in network.modules() if isinstance(each, nn.Linear | nn.Conv2d)][-1]
    seen = []
    with torch.no_grad():
        nn.init.normal_(last.weight)
        network.train()(images)
        hook = last.register_forward_hook(lambda layer, given, made: seen.append(made))
        network.eval()(images)
        hook.remove()
        logits = seen[0].movedim(1, -1).flatten(0, -2)
        scale = 1.5 / logits.std(0).mean()
        last.weight *= scale
        last.bias.copy_(scale * (last.bias - logits.mean(0)))
    return network


def answers(network, images):
    with torch.no_grad():
        return network(images).softmax(1)


def prefixed(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}
