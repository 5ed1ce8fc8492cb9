"""SHOT's adaptation as a plain loop, with the batches, workers and scoring of the authors' code."""

import torch
from common import SourceModel, begin, flags, report, timed
from torch.nn.functional import cross_entropy, normalize, one_hot, pad
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder


class Numbered(ImageFolder):
    def __getitem__(self, number):
        return super().__getitem__(number)[0], number


def entropy(p):
    return -(p * (p + 1e-5).log()).sum(-1)


@torch.no_grad()
def outputs(model, loader):
    model.eval()
    features, logits = zip(*(model(images) for images, _ in loader), strict=True)
    return torch.cat(features).cpu(), torch.cat(logits).cpu()


def accuracy(model, loader):
    right = outputs(model, loader)[1].argmax(1) == torch.tensor(loader.dataset.targets)
    return right.float().mean().item()


def cluster(features, logits):
    points, share = normalize(pad(features, (0, 1), value=1)), logits.softmax(1)
    labels = logits.argmax(1)
    for _ in range(2):
        empty = labels.bincount(minlength=logits.shape[1]) == 0
        labels = (points @ normalize(share.T @ points).T).masked_fill(empty, -2).argmax(1)
        share = one_hot(labels, logits.shape[1]).float()
    return labels


def main():
    parser = flags(__doc__, workers=4)
    parser.add_argument("run")
    parser.add_argument("target")
    parser.add_argument("--architecture", default="resnet50")
    parser.add_argument("--epochs", type=int, default=15)
    arguments = begin(parser)
    model = SourceModel(arguments.run, arguments)
    model.head.requires_grad_(False)
    workers = {"num_workers": arguments.workers}
    train = DataLoader(Numbered(arguments.target, model.transform(True)), 64, True, **workers)
    whole = DataLoader(Numbered(arguments.target, model.transform()), 192, **workers)
    groups = [
        {"params": model.backbone.parameters(), "lr": 1e-3},
        {"params": model.neck.parameters(), "lr": 1e-2},
    ]
    optimizer = torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=1e-3)
    steps = arguments.epochs * len(train)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda done: (1 + 10 * (done + 1) / steps) ** -0.75
    )

    for epoch in range(1, arguments.epochs + 1):
        with timed("stage"):
            labels = cluster(*outputs(model, whole)).to(arguments.device)
            model.train()
            for images, numbers in train:
                if len(images) == 1:
                    continue
                logits = model(images)[1]
                p = logits.softmax(1)
                loss = entropy(p).mean() - entropy(p.mean(0))
                loss = loss + 0.3 * cross_entropy(logits, labels[numbers])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                schedule.step()
        # shiftkit scores twice, before and after.
        with timed("scoring" if epoch in (1, arguments.epochs) else "spare"):
            score = accuracy(model, whole)
    report(score)


if __name__ == "__main__":
    main()
