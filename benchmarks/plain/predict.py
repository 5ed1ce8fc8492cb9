"""Labelling class folders with a plain loop."""

import csv

import torch
from common import SourceModel, begin, flags, report, timed
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder


def main():
    parser = flags(__doc__, workers=4)
    parser.add_argument("run")
    parser.add_argument("images")
    parser.add_argument("out")
    parser.add_argument("--architecture", default="resnet50")
    arguments = begin(parser)
    model = SourceModel(arguments.run, arguments).eval()
    dataset = ImageFolder(arguments.images, model.transform())
    with timed("stage"), torch.no_grad():
        loader = DataLoader(dataset, 32, num_workers=arguments.workers)
        confidence, labels = torch.cat([model(x)[1].softmax(1) for x, _ in loader]).cpu().max(1)
    with open(arguments.out, "w", newline="") as file:
        names = [model.classes[label] for label in labels]
        rows = zip((path for path, _ in dataset.samples), names, confidence.tolist(), strict=True)
        csv.writer(file).writerows([("path", "label", "confidence"), *rows])
    report((labels == torch.tensor(dataset.targets)).float().mean().item())


if __name__ == "__main__":
    main()
