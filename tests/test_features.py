import shutil

import h5py
import numpy as np
import pytest
import scipy.io
import torch
from helpers import write_xlsa
from PIL import Image

import pc_plugins
from pc_plugins.files.xlsa import load_xlsa
from pc_plugins.images import backbone
from pc_plugins.images.collection import Collection, open_image
from pc_plugins.images.split import find_images


@pytest.fixture
def command(images, toy_backbone):
    inputs = images.images, "--attributes", images.attributes, "--unseen", images.unseen
    return "features", *inputs, "--backbone", toy_backbone, "--out", "out"


def test_the_folder_has_no_leak_and_trains(cli, command, images):
    (images.images / ".DS_Store").write_bytes(b"\0")
    for stray in "Thumbs.db", "._0.png", "notes.txt":
        (images.images / "red" / stray).write_bytes(b"\0")
    (images.images / "red/0.png").rename(images.images / "red/0.PNG")
    assert "48 images (24 trainval, 8 test_seen, 16 test_unseen)" in cli(*command).out
    folder, splits = load_xlsa("out"), scipy.io.loadmat("out/att_splits.mat")
    assert sorted([*folder.train.tolist(), *folder.test.tolist()]) == list(range(48))
    assert [name for name, seen in zip(folder.class_names, folder.seen, strict=True) if not seen] == [
        "gold",
        "sea_green",
    ]
    assert all(f"/{folder.class_names[y]}/" in file for y, file in zip(folder.labels, folder.image_files, strict=True))
    assert splits["original_att"][:, 0].tolist() == [1.5, 1.5, 9.5]
    train, val = (splits[key].ravel() - 1 for key in ("train_loc", "val_loc"))
    assert sorted([*train, *val]) == folder.train.tolist()
    assert not set(folder.labels[train].tolist()) & set(folder.labels[val].tolist())
    assert cli("train", "out", "--out", "model").status == 0


def test_the_split_is_seeded_and_keeps_copies_together(images):
    for i in range(8):
        shutil.copy(images.images / f"blue/{i}.png", images.images / f"blue/{i} copy.png")
    collection = Collection.read(*images[:3])
    first, again, other = (collection.split(seed) for seed in (0, 0, 1))
    assert first["test_seen_loc"].tolist() == again["test_seen_loc"].tolist() != other["test_seen_loc"].tolist()
    train, test = ({collection.hashes[sample] for sample in first[key]} for key in ("trainval_loc", "test_seen_loc"))
    assert not train & test


def test_grey_transparent_deep_and_rotated_images(tmp_path):
    grey = Image.fromarray(np.arange(24, dtype="u1").reshape(4, 6) * 10)
    (exif := Image.Exif())[0x0112] = 6
    grey.rotate(90, expand=True).save(tmp_path / "rotated.png", exif=exif)
    Image.fromarray(np.asarray(grey).astype("u2") * 257).save(tmp_path / "deep.png")
    for mode in "L", "P", "RGBA", "LA":
        grey.convert(mode).save(tmp_path / f"{mode}.png")
    assert all(open_image(path).tobytes() == grey.convert("RGB").tobytes() for path in tmp_path.iterdir())


def test_problems_are_named_before_the_backbone_is_loaded(refused, command, images, monkeypatch):
    monkeypatch.setattr(backbone, "Backbone", None)
    assert "--word-vectors" in refused(*command, "--maps")
    path = images.images / "red/3.png"
    path.write_bytes(path.read_bytes()[:900])
    assert "red/3.png" in refused(*command)
    (images.images / "teal").rename(images.images / "navy")
    assert "no row for navy, and has rows for teal" in refused(*command)


def test_an_interrupted_run_resumes(cli, refused, command, monkeypatch, tmp_path):
    opened = []

    def counting(path):
        opened.append(path)
        if len(opened) == 40:
            raise KeyboardInterrupt
        return open_image(path)

    cli(*command[:-1], "unbroken", "--device", "cpu")
    monkeypatch.setattr(backbone, "CHUNK", 16)
    monkeypatch.setattr(backbone, "open_image", counting)
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    assert cli(*command, "--device", "cpu").status != 0
    assert not (tmp_path / "out/res101.mat").exists()
    assert cli(*command, "--device", "cpu").status == 0
    assert len(opened) == 40 + 16
    np.testing.assert_allclose(load_xlsa("out").features, load_xlsa("unbroken").features, atol=0.02)
    assert "--force" in refused(*command)

    np.save("out/attribute_w2v.npy", np.ones((2, 3)))
    assert "move it away" in refused(*command, "--force")
    assert "is an input" in refused(*command, "--force", "--word-vectors", "out/attribute_w2v.npy")
    assert np.load("out/attribute_w2v.npy").shape == (2, 3)


def test_features_equal_a_plain_timm_loop(images, tmp_path, monkeypatch):
    import timm

    def create(name, pretrained, create=timm.create_model, **options):
        torch.manual_seed(0)
        model = create(name, zero_init_last=False, **options)
        model(torch.rand(4, 3, 64, 64))  # moves the batch norms away from the identity
        return model

    monkeypatch.setattr(timm, "create_model", create)
    pc_plugins.features(*images[:3], tmp_path / "out", backbone="resnet18", float32=True, device="cpu")
    folder, model = load_xlsa(tmp_path / "out"), create("resnet18", True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model(torch.stack([transform(Image.open(file)) for file in folder.image_files[:4]])).detach()
    np.testing.assert_allclose(folder.features[:4], expected, rtol=1e-3, atol=1e-3)


def test_the_animal_photographs_reach_the_target(data, tmp_path):
    inputs = (data / "animals" / name for name in ("images", "attributes.csv", "unseen.txt"))
    try:
        pc_plugins.features(*inputs, tmp_path / "animals", backbone="resnet18.a1_in1k")
    except pc_plugins.InputError as error:
        if "timm cannot load" not in str(error):
            raise
        pytest.skip("the pretrained ResNet-18 cannot be downloaded")
    assert pc_plugins.train(tmp_path / "animals", tmp_path / "model").methods["pc"].H > 38


@pytest.fixture
def published(images, tmp_path):
    """A split of the images, in an order of its own and with paths from another machine."""
    files = np.random.default_rng(0).permutation(sorted(images.images.glob("*/*.png")))
    names = sorted({file.parent.name for file in files}, reverse=True)
    labels = np.array([names.index(file.parent.name) + 1 for file in files])
    listed = [f"/BS/work/JPEGImages//{file.parent.name}/{file.name}" for file in files]
    held = np.array([file.stem in "01" for file in files])
    masks = {"trainval": (labels > 2) & ~held, "test_seen": (labels > 2) & held, "test_unseen": labels <= 2}
    splits = {f"{name}_loc": np.flatnonzero(mask)[::-1] + 1 for name, mask in masks.items()}
    splits |= {"att": np.arange(18.0).reshape(3, 6), "original_att": np.arange(18.0).reshape(3, 6) * 2}
    main = {"features": np.ones((2, 48)), "labels": labels, "image_files": np.array(listed, object)}
    folder = write_xlsa(tmp_path / "published", (main, splits))
    shutil.copy(folder / "att_splits.mat", folder / "sent_splits.mat")
    return folder


def test_an_existing_split_is_kept(cli, images, published, toy_backbone, tmp_path):
    options = "--backbone", toy_backbone, "--word-vectors", images.vectors, "--maps"
    assert cli("features", images.images, "--split", published, "--out", "out", *options).status == 0
    before, after = load_xlsa(published), load_xlsa("out")
    assert after.features.shape == (48, 2048)
    assert after.labels.equal(before.labels)
    assert after.image_files == [str(images.images / file.split("//")[1]) for file in before.image_files]
    for name in "att_splits.mat", "sent_splits.mat":
        assert (tmp_path / "out" / name).read_bytes() == (published / name).read_bytes()
    with h5py.File("out/feature_map_ResNet_101_out.hdf5") as maps:
        assert maps["trainval_loc"][()].tolist() == before.train.tolist()
        assert maps["att"][()].tolist() == before.attributes.tolist() == (maps["original_att"][()] / 2).tolist()


def test_what_does_not_go_with_a_split_is_refused(refused, images, published, tmp_path):
    command = "features", images.images, "--split", published, "--out"
    assert "own folder" in refused(*command, published, "--force")
    assert "drop --attributes" in refused(*command, "out", "--unseen", images.unseen)
    assert "--attributes and --unseen" in refused("features", images.images, "--out", "out")
    (tmp_path / "glove.txt").write_text("column 1 2\n1 3 4\n")
    assert "no names to look up" in refused(*command, "out", "--word-vectors", "glove.txt")
    (images.images / "red/3.png").unlink()
    assert "1 of the split's 48 images" in refused(*command, "out")
    assert "red/3.png" in refused(*command, "out")


def test_images_are_found_by_the_longest_ending(tmp_path):
    for name in "a/abbey/x.jpg", "b/abbey/x.jpg", "b/y.jpg", "copy/b/y.jpg", "renamed/z.jpg":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = find_images(["/SUN/images/b/abbey/x.jpg", r"C:\data\zoo\z.jpg"], tmp_path)
    assert found == [tmp_path / "b/abbey/x.jpg", tmp_path / "renamed/z.jpg"]
    with pytest.raises(pc_plugins.InputError, match="may be any of"):
        find_images(["/SUN/b/y.jpg"], tmp_path)
    with pytest.raises(pc_plugins.InputError, match="for several samples"):
        find_images(["/VOC/z.jpg"] * 2, tmp_path)


def test_heic_images_get_advice(refused, command, images):
    (images.images / "red/photo.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    assert "to JPEG" in refused(*command)
