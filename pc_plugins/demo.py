"""A whole GZSL experiment in seconds: reading accented letters, some of which the model has never seen."""

import unicodedata
from itertools import product
from pathlib import Path

import matplotlib
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor, nn

import pc_plugins

LETTERS = "aeiou"
ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0308\u030c"
FONTS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSerif", "DejaVuSerif-Italic", "DejaVuSansMono", "DejaVuSans-Oblique")
PAIRS = list(product(range(len(LETTERS)), range(len(ACCENTS))))
NAMES = [unicodedata.normalize("NFC", LETTERS[letter] + ACCENTS[accent]) for letter, accent in PAIRS]
SEEN = torch.tensor([(letter + accent) % 4 != 0 for letter, accent in PAIRS])
SIZE = 24
STEPS = 400


class Reader(nn.Module):
    """Predicts the attributes, a letter and an accent, and scores each class by its own two."""

    def __init__(self) -> None:
        super().__init__()
        attribute_count = len(LETTERS) + len(ACCENTS)
        self.body = nn.Sequential(
            nn.Conv2d(1, 16, 5, stride=2),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(512, 64),
            nn.ReLU(),
            nn.Linear(64, attribute_count),
        )
        self.attributes = torch.zeros(len(PAIRS), attribute_count)
        for label, (letter, accent) in enumerate(PAIRS):
            self.attributes[label, letter] = 1
            self.attributes[label, len(LETTERS) + accent] = 1

    def forward(self, images: Tensor) -> Tensor:
        """Score each image against every class."""
        return self.body(images) @ self.attributes.T


def _glyph(font: ImageFont.FreeTypeFont, name: str) -> np.ndarray:
    image = Image.new("L", (SIZE, SIZE))
    ImageDraw.Draw(image).text((SIZE / 2, SIZE - 4), name, fill=255, font=font, anchor="ms")
    return np.asarray(image)


def _glyphs() -> Tensor:
    """Fonts x classes x 1 x height x width."""
    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    by_font = []
    for font_name in FONTS:
        font = ImageFont.truetype(folder / f"{font_name}.ttf", 20)
        by_font.append([_glyph(font, name) for name in NAMES])
    pixels = torch.tensor(np.array(by_font))
    return pixels.unsqueeze(2) / 255


def _images(glyphs: Tensor, labels: Tensor) -> Tensor:
    """One for each label: in a random font, skewed, moved and noisy."""
    fonts = torch.randint(len(glyphs), labels.shape)
    clean = glyphs[fonts, labels]
    transforms = torch.eye(2, 3) + 0.08 * torch.randn(len(labels), 2, 3)
    grid = nn.functional.affine_grid(transforms, list(clean.shape), align_corners=False)
    warped = nn.functional.grid_sample(clean, grid, align_corners=False)
    return warped + 0.15 * torch.randn_like(clean)


def _trained_reader(glyphs: Tensor) -> Reader:
    """A model that has met the seen classes only."""
    model = Reader()
    seen_classes = SEEN.nonzero()[:, 0]
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(STEPS):
        labels = seen_classes[torch.randint(len(seen_classes), (128,))]
        logits = model(_images(glyphs, labels))
        loss = nn.functional.cross_entropy(logits, labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return model.eval()


def demo_scores(seed: int = 0) -> tuple[pc_plugins.Scores, pc_plugins.Scores]:
    """Train the model, and watch it read letters: first of every class, then of those that it was trained on."""
    glyphs = _glyphs()
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        model = _trained_reader(glyphs)
        test = _watch(model, glyphs, torch.arange(len(NAMES)).repeat(100))
        train = _watch(model, glyphs, SEEN.nonzero()[:, 0].repeat(100))
    test.name = "demo"
    test.notes = ("The data is synthetic: accented letters drawn on the spot, with letter and accent as attributes.",)
    return test, train


def _watch(model: nn.Module, glyphs: Tensor, labels: Tensor) -> pc_plugins.Scores:
    with pc_plugins.patch(model, seen=SEEN, class_names=NAMES) as tap:
        for batch in labels.split(500):
            model(_images(glyphs, batch))
            tap.label(batch)
    return tap.scores()
