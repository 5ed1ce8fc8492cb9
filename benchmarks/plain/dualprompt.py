"""DualPrompt as a plain loop, with the batches, workers and scoring of LAMDA-PILOT."""

import timm
import torch
from common import autocast, begin, flags, report, timed
from torch import nn
from torch.nn.functional import (
    cosine_similarity,
    cross_entropy,
    normalize,
    scaled_dot_product_attention,
)
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.datasets import ImageFolder


class InMemory(Dataset):
    def __init__(self, pairs, classes, transform):
        self.pairs, self.transform = [each for each in pairs if each[1] in classes], transform

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, number):
        image, label = self.pairs[number]
        return self.transform(image), label


class DualPrompt(nn.Module):
    def __init__(self, vit, tasks, classes):
        super().__init__()
        self.vit, width = vit.requires_grad_(False).eval(), vit.embed_dim
        self.general = nn.Parameter(0.01 * torch.rand(2, 2, 5, width))
        self.experts = nn.Parameter(0.01 * torch.rand(tasks, 3, 2, 5, width))
        self.keys = nn.Parameter(0.01 * torch.rand(tasks, width))
        self.head = nn.Linear(width, classes)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, images, task, train):
        """Logits, and how well the task's key matches."""
        vit, count = self.vit, len(images)
        with torch.no_grad():
            query = vit(images)
        nearest = (query @ normalize(self.keys[: task + 1]).T).argmax(1)
        route = torch.full_like(nearest, task) if train else nearest
        prefixes = [*self.general[:, None].expand(-1, count, -1, -1, -1)]
        prefixes += self.experts[route].unbind(1)
        rows = vit.norm_pre(vit._pos_embed(vit.patch_embed(images)))
        for block, prefix in zip(vit.blocks, prefixes, strict=False):
            q, k, v = block.attn.qkv(block.norm1(rows)).chunk(3, 2)
            k, v = torch.cat([prefix[:, 0].to(k), k], 1), torch.cat([prefix[:, 1].to(v), v], 1)
            heads = (x.unflatten(2, (block.attn.num_heads, -1)).transpose(1, 2) for x in (q, k, v))
            attended = scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
            rows = rows + block.attn.proj(attended)
            rows = rows + block.mlp(block.norm2(rows))
        features = vit.norm(vit.blocks[len(prefixes) :](rows))[:, 0]
        return self.head(features).float(), cosine_similarity(query, self.keys[route]).mean()


@torch.no_grad()
def accuracy(model, loader, task, known, arguments):
    right = 0
    for images, labels in loader:
        with autocast(arguments):
            logits, _ = model(images.to(arguments.device), task, train=False)
        right += (logits[:, :known].argmax(1).cpu() == labels).sum().item()
    return right / len(loader.dataset)


def main():
    parser = flags(__doc__, workers=8)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--backbone", default="vit_base_patch16_224.augreg_in21k")
    parser.add_argument("--untrained", action="store_true")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--tasks", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=5)
    arguments = begin(parser)
    size, device = arguments.size, arguments.device
    vit = timm.create_model(
        arguments.backbone, pretrained=not arguments.untrained, num_classes=0, img_size=size
    )
    config, bicubic = vit.pretrained_cfg, transforms.InterpolationMode.BICUBIC
    last = [transforms.ToTensor(), transforms.Normalize(config["mean"], config["std"])]
    crop = transforms.RandomResizedCrop(size, (0.05, 1), interpolation=bicubic)
    augment = transforms.Compose([crop, transforms.RandomHorizontalFlip(), *last])
    plain = transforms.Compose([transforms.Resize((size, size), bicubic), *last])
    train, test = list(ImageFolder(arguments.train)), list(ImageFolder(arguments.test))
    each = (train[-1][1] + 1) // arguments.tasks
    model = DualPrompt(vit, arguments.tasks, each * arguments.tasks).to(device)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    workers = {"num_workers": arguments.workers}

    for task in range(arguments.tasks):
        first, known = task * each, (task + 1) * each
        with timed("stage"):
            model.experts.data[task] = model.experts.data[max(task - 1, 0)]
            loader = DataLoader(InMemory(train, range(first, known), augment), 24, True, **workers)
            optimizer = torch.optim.Adam(trained, 0.0028125)
            for _ in range(arguments.epochs):
                for images, labels in loader:
                    with autocast(arguments):
                        logits, match = model(images.to(device), task, train=True)
                    loss = cross_entropy(logits[:, first:known], labels.to(device) - first) - match
                    optimizer.zero_grad()
                    loss.backward()
                    nn.utils.clip_grad_norm_(trained, 1)
                    optimizer.step()
                    loss.item()  # for the progress bar
        loader = DataLoader(InMemory(test, range(known), plain), 24, **workers)
        for name in ("spare", "scoring"):  # after the last epoch, and again after the task
            with timed(name):
                score = accuracy(model, loader, task, known, arguments)
    report(score)


if __name__ == "__main__":
    main()
