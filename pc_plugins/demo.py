"""A whole GZSL experiment in seconds: reading accented letters, some of which the model has never seen."""

import unicodedata
from pathlib import Path

import matplotlib
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor, nn

import pc_plugins

LETTERS, ACCENTS = "aeiou", "\u0300\u0301\u0302\u0303\u0304\u0306\u0308\u030c"
FONTS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSerif", "DejaVuSerif-Italic", "DejaVuSansMono", "DejaVuSans-Oblique")
PAIRS = [(letter, accent) for letter in range(len(LETTERS)) for accent in range(len(ACCENTS))]
NAMES = [unicodedata.normalize("NFC", LETTERS[letter] + ACCENTS[accent]) for letter, accent in PAIRS]
SEEN = torch.tensor([(letter + accent) % 4 != 0 for letter, accent in PAIRS])
SIZE, STEPS = 24, 400


class Reader(nn.Module):
    """Predicts the attributes, a letter and an accent, and scores each class by its own two."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(1, 16, 5, stride=2), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, len(LETTERS) + len(ACCENTS))),
        )
        self.attributes = torch.zeros(len(PAIRS), len(LETTERS) + len(ACCENTS))
        self.attributes.scatter_(1, torch.tensor(PAIRS) + torch.tensor([0, len(LETTERS)]), 1)

    def forward(self, pictures: Tensor) -> Tensor:
        return self.body(pictures) @ self.attributes.T


def _glyphs() -> Tensor:
    """Fonts x classes x 1 x height x width."""

    def glyph(font: ImageFont.FreeTypeFont, name: str) -> np.ndarray:
        picture = Image.new("L", (SIZE, SIZE))
        ImageDraw.Draw(picture).text((SIZE / 2, SIZE - 4), name, 255, font, anchor="ms")
        return np.asarray(picture)

    fonts = [ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf"), 20) for name in FONTS]
    return torch.tensor(np.array([[glyph(font, name) for name in NAMES] for font in fonts]))[:, :, None] / 255


def _draw(glyphs: Tensor, labels: Tensor) -> Tensor:
    """Each in a random font, skewed, moved and noisy."""
    clean = glyphs[torch.randint(len(glyphs), labels.shape), labels]
    grid = nn.functional.affine_grid(torch.eye(2, 3) + 0.08 * torch.randn(len(labels), 2, 3), list(clean.shape), False)
    return nn.functional.grid_sample(clean, grid, align_corners=False) + 0.15 * torch.randn_like(clean)


def demo_scores(seed: int = 0) -> pc_plugins.Scores:
    """Train the model, and watch it read letters of every class."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        glyphs, model, trained = _glyphs(), Reader(), SEEN.nonzero()[:, 0]
        optimiser = torch.optim.Adam(model.parameters(), 3e-3)
        for _ in range(STEPS):
            labels = trained[torch.randint(len(trained), (128,))]
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(_draw(glyphs, labels)), labels).backward()
            optimiser.step()
        with pc_plugins.patch(model.eval(), seen=SEEN, class_names=NAMES) as tap:
            for labels in torch.arange(len(NAMES)).repeat(100).split(500):
                model(_draw(glyphs, labels))
                tap.label(labels)
    scores = tap.scores()
    scores.name = "demo"
    scores.notes = ("The data is synthetic: accented letters drawn on the spot, with letter and accent as attributes.",)
    return scores
